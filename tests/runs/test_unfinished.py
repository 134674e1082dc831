"""An unfinished run is never taken for a finished one."""

import shutil
from pathlib import Path

import pytest

import cl_lightning as cl
from tests.helpers import checkpoint, results
from tests.runs.faults import interrupted


def assert_no_command_uses(cli, run, images, *words):
    commands = [
        ["predict", images],
        ["test"],
        ["analyse", "--out=out"],
        ["edit", "--rename=class00=other", "--out=out"],
        ["export", "--out=out.onnx"],
        ["extend", f"--data.root={images}", "--trainer.default_root_dir=out"],
    ]
    for name, *flags in commands:
        cli(name, f"--ckpt_path={run}", *flags).refused("is not finished", *words)
    with pytest.raises(cl.UserError, match="is not finished"):
        cl.load_method(run)


def test_an_extension_that_stopped_in_its_first_pass_is_no_model(cli, fit, extend):
    fit().ok()
    with interrupted(task=3, hook="forward"):
        assert extend("run").status == 130
    assert checkpoint("next")["run_state"]["step"] == "start"
    assert_no_command_uses(cli, "next", "more", "3 of 4 tasks", "run the command that began it")
    shutil.copy("next/last.ckpt", "model.ckpt")
    cli("predict", "--ckpt_path=model.ckpt", "more").refused("is not finished")
    assert "Resuming" in extend("run").ok().err
    assert ",class06," in cli("predict", "--ckpt_path=next", "more/test").ok().out


def test_a_run_that_stopped_between_two_tasks_is_no_model(cli, fit, colours):
    with interrupted(task=3):
        assert fit().status == 130
    assert checkpoint()["run_state"]["step"] == "start"
    assert_no_command_uses(cli, "run", colours, "2 of 3 tasks", "task-002.ckpt")
    assert len(cl.load_method("run/task-002.ckpt").tasks) == 2


def test_another_runs_results_are_not_printed_as_this_ones(fit):
    fit("--model=FeCAM", "--trainer.default_root_dir=other").ok()
    first = fit().ok()
    shutil.copy("other/results.json", "run")
    assert fit().ok().out == first.out
    assert results()["method"] == "cl_lightning.NME"


def test_an_extension_of_a_renamed_run_is_another_run(cli, fit, extend):
    fit().ok()
    extend("run").ok()
    cli("edit", "--ckpt_path=run", "--rename=class00=cat", "--out=renamed").ok()
    extend("renamed").refused("did not start from", Path("renamed").absolute())
