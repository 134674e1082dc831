"""File systems whose `flock` fails, as on some clusters."""

import errno
import fcntl
import os
import socket
from pathlib import Path

import pytest
import yaml

from cl_lightning.cli.main import run
from tests.custom import fault
from tests.forking import Forked, forked
from tests.helpers import assert_same_run

pytestmark = pytest.mark.faults
CRAY_DVS = 524


def run_without_locks():
    def flock(*_):
        number = int(os.environ["FLOCK_ERROR"])
        raise OSError(number, os.strerror(number))

    fcntl.flock = flock
    socket.gethostname = lambda: os.environ["NODE"]
    run()


def on_node(node, number, *arguments):
    env = {"NODE": node, "FLOCK_ERROR": str(number)}
    return Forked(*arguments, env=env, function=run_without_locks).finish(120)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, CRAY_DVS])
def test_a_killed_run_resumes_on_another_node(config, number):
    fit = ["fit", "--config", config, fault(10, "SIGKILL")]
    assert on_node("node-1", number, *fit).status == -9
    resumed = on_node("node-2", number, *fit).ok()
    assert "Resuming" in resumed.err and "cannot be locked" in resumed.err
    forked(*fit, "--trainer.default_root_dir=unbroken").ok()
    assert_same_run("run", "unbroken")


def test_a_study_runs(config):
    settings = yaml.safe_load(config.read_text())
    del settings["trainer"]["default_root_dir"]
    config.write_text(yaml.safe_dump(settings))
    Path("study.yaml").write_text(yaml.safe_dump({"experiments": [config.name], "seeds": [1]}))
    done = on_node("node-1", errno.ENOLCK, "study", "--config=study.yaml", "--out=out").ok()
    assert "do not start a second study" in done.err and "| tiny |" in done.out
