"""No result outlives an edit of the user's code."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.custom import fault
from tests.forking import forked
from tests.helpers import assert_same_run, command, files_of, results
from tests.own_method import write_own_method

NO_BYTECODE = {"PYTHONDONTWRITEBYTECODE": "1"}


@pytest.fixture
def fit(config):
    write_own_method()
    flags = ["fit", "--config", config, "--model=my_probe.Mine"]
    return lambda *more: forked(*flags, *more, env=NO_BYTECODE)


@pytest.mark.slow
def test_an_edit_stops_the_command_and_overwrite_starts_again(fit):
    git = ["git", "-c", "user.name=x", "-c", "user.email=x@example.org"]
    for words in (["init", "-q"], ["add", "my_probe.py"], ["commit", "-qm", "Mine"]):
        subprocess.run([*git, *words], check=True)
    fit().ok()
    provenance, before = results()["provenance"], files_of("run")
    assert list(provenance["code"]) == ["my_probe", "my_scale"]
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True)
    assert provenance["code_commit"] == head.strip()

    write_own_method(comment="# Only a comment.\n")
    assert "finished already" in fit().ok().err
    write_own_method(scale=3.0)
    fit().refused("before my_scale was edited", "--overwrite")
    assert files_of("run") == before
    fit("--overwrite").ok()
    fit("--trainer.default_root_dir=fresh").ok()
    assert_same_run("run", "fresh")


@pytest.mark.slow
def test_a_mended_method_may_go_on(fit):
    assert fit(fault(10, "SIGTERM")).status == 143
    write_own_method(scale=1.5)
    fit().refused("my_scale", "--accept_changed_code")
    assert "Resuming" in fit("--accept_changed_code").ok().err
    assert "finished already" in fit().ok().err


def test_overwrite_loses_nothing_to_a_mistake_and_leaves_no_old_task(cli, config, monkeypatch):
    fit = ["fit", "--config", config, "--model=NME"]
    cli(*fit).ok()
    Path("run/notes.txt").write_text("mine")
    before = files_of("run")
    cli(*fit, "--data.num_tasks=2").refused("--overwrite")
    cli(*fit, "--overwrite", "--data.image_size=2").refused("image_size")
    assert files_of("run") == before
    cli(*fit, "--overwrite", "--data.num_tasks=2").ok()
    assert files_of("run").keys() == before.keys() - {"task-003.ckpt"}
    assert "num_tasks: 2" in Path("run/config.yaml").read_text()
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert "finished already" in cli(*fit, "--overwrite", "--data.num_tasks=2").ok().err


@pytest.mark.slow
def test_in_a_script_only_the_methods_own_class_counts(vit, colours):
    script = (
        "import cl_lightning as cl\n"
        "class Mine(cl.NME):\n    size = 1\n"
        f"data = cl.TaskStreamDataModule(root={str(colours)!r}, num_tasks=2, image_size=16)\n"
        f"cl.StreamTrainer(logger=False).fit(Mine({str(vit)!r}), data)\n"
    )

    def run(text):
        Path("script.py").write_text(text)
        return command("script.py", program=[sys.executable])

    run(script).ok()
    run(script + "print('done')\n").ok()
    assert "__main__.Mine was edited" in run(script.replace("size = 1", "size = 2")).err
