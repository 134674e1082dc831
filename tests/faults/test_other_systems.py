"""What macOS, Windows and Python 3.14 do differently, as far as Linux can stand in for them."""

import sys

import pytest

from tests.forking import forked
from tests.helpers import ROOT, assert_same_run, command

pytestmark = pytest.mark.faults


def after(statement):
    """Return a program that runs the command after a statement."""
    return sys.executable, "-c", f"{statement}; from cl_lightning.cli.main import run; run()"


@pytest.mark.parametrize("start_method", ["spawn", "forkserver"])
def test_workers_need_no_fork(config, start_method):
    fit = ["fit", "--config", config, "--data.num_tasks=2", "--data.num_workers=1"]
    program = after(f"import multiprocessing; multiprocessing.set_start_method({start_method!r})")
    command(*fit, program=program).ok()
    forked(*fit, "--trainer.default_root_dir=forked").ok()
    assert_same_run("run", "forked")


def test_no_module_of_ours_imports_what_windows_lacks():
    unix_only = ("fcntl", "resource", "pwd", "grp", "termios")
    imports = tuple(f"{word} {module}" for module in unix_only for word in ("import", "from"))
    for file in (ROOT / "cl_lightning").rglob("*.py"):
        lines = file.read_text(encoding="utf-8").splitlines()
        assert not [line for line in lines if line.startswith(imports)], file
