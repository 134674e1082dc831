"""Nothing is deleted before what replaces it is whole, and only for the reason that was agreed."""

import itertools
import shutil
from pathlib import Path

import pytest

import cl_lightning as cl
from tests.custom import fault
from tests.forking import forked, on_two_ranks
from tests.helpers import assert_same_run, checkpoint, files_of, results
from tests.runs.faults import Killed, full_disk, interrupted, killed_before_change

EDIT = ["edit", "--ckpt_path=run", "--out=edited"]


def visible_files(folder):
    files = [file for file in Path(folder).iterdir() if not file.name.startswith(".")]
    return {file.name: file.read_bytes() for file in files}


def numbers():
    return sorted(int(file.stem[5:]) for file in Path("run").glob("task-0*.ckpt"))


def kills(command, folder):
    """Run a command with a kill before each of its changes to a folder in turn, and yield."""
    if Path(folder).exists():
        shutil.copytree(folder, "before")
    for number in itertools.count(1):
        try:
            with killed_before_change(number, folder):
                command().ok()
        except Killed:
            yield
        else:
            assert number > 3
            return
        shutil.rmtree(folder)
        if Path("before").exists():
            shutil.copytree("before", folder)


@pytest.mark.parametrize("files_that_fit", [0, 1, 2])
def test_edit_on_a_full_disk_leaves_the_old_run(cli, fit, files_that_fit):
    fit().ok()
    cli(*EDIT, "--remove=class00").ok()
    before = files_of("edited")
    with full_disk(files_that_fit):
        cli(*EDIT, "--remove=class01", "--overwrite").refused("No space left", status=1)
    assert files_of("edited") == before


@pytest.mark.parametrize("files_that_fit", [0, 5])
def test_fit_on_a_full_disk_leaves_the_old_run(fit, files_that_fit):
    fit().ok()
    before = visible_files("run")
    with full_disk(files_that_fit):
        fit("--data.num_tasks=2", "--overwrite").refused("No space left", status=1)
    assert visible_files("run") == before
    fit("--data.num_tasks=2", "--overwrite").ok()
    assert files_of("run").keys() == before.keys() - {"task-003.ckpt"}


@pytest.mark.parametrize("flags", [["--overwrite"], []])
def test_a_stopped_overwrite_leaves_the_old_run_and_is_resumed(cli, fit, colours, flags):
    old = fit().ok()
    before = visible_files("run")
    with interrupted(task=4):
        assert fit("--data.num_tasks=6", "--overwrite").status == 130
    assert visible_files("run") == before
    assert fit().ok().out == old.out
    assert "is used as it was" in cli("predict", "--ckpt_path=run", colours / "test").ok().err

    assert "at task 4" in fit("--data.num_tasks=6", *flags).ok().err
    fit("--data.num_tasks=6", "--trainer.default_root_dir=fresh").ok()
    assert_same_run("run", "fresh")
    assert files_of("run").keys() == files_of("fresh").keys()


def test_another_overwrite_does_not_resume_a_stopped_one(fit):
    fit().ok()
    with interrupted(task=4):
        assert fit("--data.num_tasks=6", "--overwrite").status == 130
    fit("--data.num_tasks=2").refused("data.num_tasks: 3 → 2")
    assert "Resuming" not in fit("--data.num_tasks=2", "--overwrite").ok().err
    assert numbers() == [1, 2]


def test_a_stopped_extend_leaves_the_run_that_it_overwrites(fit, extend):
    fit().ok()
    extend("run").ok()
    before = visible_files("next")
    with interrupted(task=4):
        assert extend("run", "--data.task_name=other", "--overwrite").status == 130
    assert visible_files("next") == before
    extend("run", "--data.task_name=other", "--overwrite").ok()
    assert results("next")["tasks"][-1] == "other"


@pytest.mark.slow
def test_wherever_an_overwrite_is_killed_the_same_command_finishes_it(fit):
    fit("--data.num_tasks=2").ok()
    fit("--data.num_tasks=1", "--trainer.default_root_dir=fresh").ok()

    def overwrite():
        return fit("--data.num_tasks=1", "--overwrite")

    for _ in kills(overwrite, "run"):
        try:
            assert len(cl.load_method("run").tasks) == len(results()["tasks"])
        except cl.UserError as error:
            assert "run that command again" in str(error)
        overwrite().ok()
        assert_same_run("run", "fresh")
        assert files_of("run").keys() == files_of("fresh").keys()


def test_wherever_an_edit_is_killed_the_same_command_finishes_it(cli, fit):
    fit().ok()
    for _ in kills(lambda: cli(*EDIT, "--remove=class00"), "edited"):
        cli(*EDIT, "--remove=class00").ok()
        assert files_of("edited").keys() == {"last.ckpt", "config.yaml", "results.json"}
        assert len(checkpoint("edited")["class_names"]) == 5
    cli(*EDIT, "--remove=class01").refused("holds a run", "--overwrite")


def test_a_killed_report_runs_again(cli, fit):
    fit().ok()
    with pytest.raises(Killed), killed_before_change(4, "out"):
        cli("report", "run", "--out=out")
    assert Path("out/report.md").exists()
    cli("report", "run", "--out=out").ok()
    assert not [name for name in files_of("out") if name.startswith(".")]
    cli("report", "run", "--out=out").refused("--overwrite")


def test_a_report_on_a_full_disk_replaces_no_file(cli, fit):
    fit().ok()
    cli("report", "run", "--out=out").ok()
    before = files_of("out")
    fit("--model=FeCAM", "--experiment=other", "--trainer.default_root_dir=other").ok()
    with full_disk(after=3):
        cli("report", "run", "other", "--out=out", "--overwrite").refused("No space left")
    assert files_of("out") == before


@pytest.mark.parametrize("source", ["link.ckpt", "linked", "holds_a_link"])
def test_no_command_replaces_its_own_input_through_a_link(cli, fit, extend, source):
    fit().ok()
    before = files_of("run")
    Path("link.ckpt").symlink_to("run/last.ckpt")
    Path("linked").symlink_to("run")
    Path("holds_a_link").mkdir()
    Path("holds_a_link/last.ckpt").symlink_to("../run/last.ckpt")
    own = [f"--ckpt_path={source}", "--overwrite"]
    cli("edit", *own, "--remove=class00", "--out=run").refused("stays as it is")
    extend(source, "--overwrite", "--trainer.default_root_dir=run").refused("stays as it is")
    cli("export", *own, "--out=run/last.ckpt").refused("stays as it is")
    assert files_of("run") == before


def test_checkpoints_that_were_kept_outlive_the_setting_that_the_run_began_with(cli, fit):
    begin = ["--data.num_tasks=6", "--trainer.keep_checkpoints=1"]
    with interrupted(task=2):
        assert fit(*begin).status == 130
    fit("--data.num_tasks=6", "--trainer.keep_checkpoints=all").ok()
    cli("fit", "--config=run/config.yaml").ok()
    assert numbers() == [1, 2, 3, 4, 5, 6]
    fit(*begin).ok()
    assert numbers() == [1, 2, 3, 4, 5, 6]


def test_keeping_fewer_checkpoints_holds_for_the_tasks_that_follow(fit):
    with interrupted(task=3):
        assert fit("--data.num_tasks=6").status == 130
    fit("--data.num_tasks=6", "--trainer.keep_checkpoints=1").ok()
    assert numbers() == [1, 2, 6]


@pytest.mark.slow
def test_two_ranks_resume_an_overwrite_that_was_killed(config):
    fit = ["fit", "--config", config]
    forked(*fit, "--model=NME").ok()
    before = visible_files("run")
    assert forked(*fit, "--overwrite", fault(10, "SIGKILL")).status == -9
    assert visible_files("run") == before
    assert "at task 2" in on_two_ranks(*fit, "--overwrite").ok().err
    assert results()["method"] == "cl_lightning.EvoPrompt"
    assert not Path("run/.new").exists()


def test_the_old_methods_pictures_go_with_its_run(fit, monkeypatch):
    monkeypatch.setattr(cl.FeCAM, "pictures", lambda *_: {"covariance": b"picture"})
    fit("--model=FeCAM").ok()
    Path("run/mine.png").touch()
    assert Path("run/covariance.png").exists()
    fit("--overwrite").ok()
    assert {file.name for file in Path("run").glob("*.png")} == {"accuracy_matrix.png", "mine.png"}
