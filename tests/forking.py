"""Real processes that start at once: forks of a server that has only imported the libraries."""

import multiprocessing
import multiprocessing.connection
import os
import pickle
import socket
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from cl_lightning.cli.main import run
from cl_lightning.contract.job import serve
from tests import shortcuts
from tests.helpers import Finished

SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(
    [f"cl_lightning.{x}" for x in ("config.extension", "studies.runner", "contract.suite")]
    + ["matplotlib.figure", "ot", "sklearn.cluster", "pytest"]
)
#: Starting a process polls all others. If two threads poll one at once, its status becomes 255.
_POLLING = threading.Lock()


def _enter(function, arguments, environment, outputs):
    shortcuts.spare_the_process()
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    multiprocessing.set_start_method("fork", force=True)
    for stream, name in enumerate(outputs, start=1):
        os.dup2(os.open(name, os.O_WRONLY | os.O_APPEND), stream)
    sys.argv = ["cl-lightning", *map(str, arguments)]
    with shortcuts.undrawn():
        function()


class Forked:
    """The command's entry point, or another function, in a new process and process group."""

    def __init__(self, *arguments, env=None, function=run):
        self._outputs = [tempfile.NamedTemporaryFile("r") for _ in range(2)]  # noqa: SIM115
        names = [file.name for file in self._outputs]
        task = (function, arguments, dict(os.environ) | (env or {}), names)
        self.process = SERVER.Process(target=_enter, args=task)
        with _POLLING:
            self.process.start()

    @property
    def err(self):
        return Path(self._outputs[1].name).read_text()

    def finish(self, seconds=600):
        """Wait for the end, and then leave no loader worker behind."""
        multiprocessing.connection.wait([self.process.sentinel], seconds)
        with _POLLING:
            status = self.process.exitcode
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, 9)
        assert status is not None, f"Still running after {seconds} seconds.\n{self.err}"
        return Finished(status, self._outputs[0].read(), self.err)


def forked(*arguments, env=None):
    """Run a command line on one device, as `command` does."""
    return Forked(*arguments, env=env).finish()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start_ranks(count, *arguments, env=None, function=run):
    """Start each rank as an outside launcher would."""
    if count == 1:
        return [Forked(*arguments, env=env, function=function)]
    shared = {"MASTER_PORT": str(free_port()), "WORLD_SIZE": str(count)} | (env or {})
    return [
        Forked(*arguments, env=shared | {"LOCAL_RANK": str(rank)}, function=function)
        for rank in range(count)
    ]


def on_two_ranks(*arguments):
    """Run a command line on two devices, and return how rank 0 ended."""
    first, second = (x.finish() for x in start_ranks(2, *arguments, "--trainer.devices=2"))
    assert first.status == second.status, first.err + second.err
    return first


def run_in_forks(jobs, scratch):
    """Stands in for the contract's `run_in_new_processes`, less the seconds of imports."""
    (scratch / "jobs.pickle").write_bytes(pickle.dumps(jobs))
    ranks = start_ranks(jobs[0].devices, scratch, function=serve)
    for rank in ranks:
        rank.finish().ok()
    by_rank = [pickle.loads((scratch / f"rank{x}.pickle").read_bytes()) for x in range(len(ranks))]
    return [list(outcomes) for outcomes in zip(*by_rank, strict=True)]
