"""What a cluster needs, in brief. `tests/faults` has the long checks."""

import http.server
import os
import re
import signal
import threading
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cl_lightning.backbone.loading import published
from tests.custom import fault
from tests.forking import Forked, forked, free_port, start_ranks
from tests.helpers import ROOT, results

pytestmark = pytest.mark.slow


@pytest.fixture
def slurm(monkeypatch):
    """SLURM's variables for one node of two tasks, and an `scontrol` that notes its arguments."""
    Path("bin").mkdir()
    Path("bin/scontrol").write_text('#!/bin/sh\necho "$@" >> asked\nexit ${REFUSE:-0}\n')
    Path("bin/scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}")

    def task(rank, tasks=2):
        values = {"NTASKS": tasks, "NTASKS_PER_NODE": tasks, "PROCID": rank, "LOCALID": rank}
        values |= {"NNODES": 1, "NODEID": 0, "JOB_ID": 77, "JOB_NAME": "train"}
        return {f"SLURM_{name}": str(x) for name, x in values.items()} | {"MASTER_PORT": port}

    port = str(free_port())
    return task


@pytest.mark.parametrize(("name", "asked"), [("SIGUSR1", "requeue 77\n"), ("SIGTERM", "")])
def test_only_sigusr1_requeues_and_fewer_devices_go_on(cli, config, slurm, name, asked):
    Path("asked").touch()
    fit = ["fit", "--config", config, "--trainer.devices=2", fault(10, name, rank=1)]
    ranks = [Forked(*fit, env=slurm(rank)) for rank in range(2)]
    assert [x.finish(60).status for x in ranks] == [128 + getattr(signal, name)] * 2
    assert Path("asked").read_text() == asked
    assert "Resuming" in cli("fit", "--config", config).ok().err
    assert results()["finished"]


def test_a_job_of_an_array_requeues_itself_alone(config, slurm):
    # One job of each array has the array's own number, which alone would name all of them.
    array = {"SLURM_ARRAY_JOB_ID": "77", "SLURM_ARRAY_TASK_ID": "3"}
    forked("fit", "--config", config, fault(4, "SIGUSR1"), env=slurm(0, 1) | array)
    assert Path("asked").read_text() == "requeue 77_3\n"


def test_a_refused_requeue_is_reported(config, slurm):
    stopped = forked(
        "fit", "--config", config, fault(4, "SIGUSR1"), env=slurm(0, 1) | {"REFUSE": "1"}
    )
    assert stopped.status == 128 + signal.SIGUSR1
    assert "Job 77 was not requeued" in stopped.err


def test_devices_that_differ_from_the_allocation_are_refused(config, slurm):
    stopped = forked("fit", "--config", config, "--trainer.devices=3", env=slurm(0))
    stopped.refused("ntasks-per-node=2", "trainer.devices")


@pytest.mark.parametrize("dead", [0, 1])
def test_the_survivor_names_a_dead_rank(config, dead):
    fit = ["fit", "--config", config, "--trainer.devices=2", fault(10, "SIGKILL", rank=dead)]
    ends = [x.finish(60) for x in start_ranks(2, *fit)]
    assert ends[dead].status == -9
    ends[1 - dead].refused("Another rank has died", "resumes", status=1)


@pytest.mark.parametrize("kill", ["kill_workers", "kill_workers_unnoticed"])
def test_a_dead_loader_worker_is_named(config, kill):
    fit = ["fit", "--config", config, "--data.num_workers=1", "--data.batch_size=2"]
    # Images of this size come through shared memory.
    fit += ["--data.image_size=224", "--data.augment_on_device=false"]
    forked(*fit, fault(1, kill)).refused("loader worker has died", status=1)


def test_a_boundary_may_outlast_the_timeout_of_ddp(config):
    strategy = "{class_path: DDPStrategy, init_args: {timeout: '0:00:05'}}"
    fit = ["fit", "--config", config, "--trainer.devices=2", f"--trainer.strategy={strategy}"]
    for rank in start_ranks(2, *fit, "--model.callbacks.slow=tests.custom.SlowOnOneRank"):
        rank.finish().ok()
    assert results()["seconds"][0]["end"] > 7


def fetch_from_the_mock():
    published.PUBLISHED["mock"] = published.Published(os.environ["ADDRESS"])
    print(published.fetch("mock").read_text())


def test_one_process_downloads_and_the_others_wait(tmp_path):
    requests = []

    class Slow(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            threading.Event().wait(1)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"weights")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Slow) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"ADDRESS": f"http://127.0.0.1:{server.server_port}/w.pth", "no_proxy": "127.0.0.1"}
        ranks = start_ranks(
            3, env=env | {"TORCH_HOME": str(tmp_path)}, function=fetch_from_the_mock
        )
        assert [x.finish().ok().out for x in ranks] == ["weights\n"] * 3
        server.shutdown()
    assert requests == ["/w.pth"]


def test_the_images_pin_every_dependency_within_its_bounds():
    pins = dict(re.findall(r"(?m)^(\S+)==(\S+)$", (ROOT / "docker/constraints.txt").read_text()))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for need in map(
        Requirement, project["dependencies"] + project["optional-dependencies"]["onnx"]
    ):
        assert pins[canonicalize_name(need.name)] in need.specifier
    named = re.findall(r"(\w+)==(\S+)", (ROOT / "docker/Dockerfile").read_text())
    assert named and all(pins[name] == version for name, version in named)
