"""Kills, signals and other faults, through the real command in real processes."""

import shutil
import signal
import time
from pathlib import Path

import pytest

from tests.custom import fault
from tests.forking import forked
from tests.helpers import assert_same_run, checkpoint, finish, results, start

pytestmark = pytest.mark.slow

# A task has 2 epochs of 3 steps, so step 10 lies in the second epoch of the second task.
STEP = 10


def assert_resumes(cli, config, *flags):
    assert "Resuming" in cli("fit", "--config", config, *flags).ok().err
    cli("fit", "--config", config, *flags, "--trainer.default_root_dir=unbroken").ok()
    assert_same_run("run", "unbroken")


def test_kill_9_with_loader_workers(cli, config):
    flags = ["--data.num_workers=2", "--trainer.log_every_n_steps=1"]
    assert forked("fit", "--config", config, *flags, fault(STEP, "SIGKILL")).status == -9
    state = checkpoint()["run_state"]
    assert (state["task"], state["step"], state["epoch"]) == (1, "fit:train", 1)
    assert results()["finished"] is False
    assert "Resuming" in forked("fit", "--config", config, *flags).ok().err
    cli("fit", "--config", config, flags[1], "--trainer.default_root_dir=unbroken").ok()
    assert_same_run("run", "unbroken")


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1", "SIGINT"])
def test_a_signal_stops_the_run_with_its_status(cli, config, name):
    stopped = forked("fit", "--config", config, fault(STEP, name))
    assert stopped.status == 128 + getattr(signal, name)
    assert f"Stopped by {name}" in stopped.err
    assert "Traceback" not in stopped.err
    assert_resumes(cli, config)


def test_a_loss_that_is_not_finite(cli, config):
    stopped = cli("fit", "--config", config, fault(STEP, "nan"))
    stopped.refused("loss became nan in task 2, stage train, epoch 2/2", status=1)
    assert_resumes(cli, config)


def test_a_disk_that_takes_no_more(cli, config):
    stopped = forked("fit", "--config", config, fault(STEP, "fill_disk"))
    stopped.refused("Cannot write", "last.ckpt", "File too large", status=1)
    assert not list(Path("run").glob(".*partial"))
    assert_resumes(cli, config)


def test_images_that_vanish_during_a_run(cli, config, colours):
    flags = [f"--data.root={shutil.copytree(colours, 'images')}", "--data.num_workers=1"]
    stopped = cli("fit", "--config", config, *flags, fault(STEP, "delete_images"))
    stopped.refused("cannot be read: No such file", status=1)
    assert_resumes(cli, config)


def test_a_second_run_in_the_folder_is_turned_away(cli, config):
    first = start("fit", "--config", config, fault(STEP, "wait"))
    try:
        while not Path("fault").exists() and first.poll() is None:
            time.sleep(0.05)
        cli("fit", "--config", config).refused("Another run is using")
    finally:
        Path("fault").unlink(missing_ok=True)
        finish(first).ok()
    assert results()["finished"] is True
