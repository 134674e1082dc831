"""Two `torchrun` nodes on loopback."""

import sys
from pathlib import Path

import pytest

from tests.forking import free_port, start_ranks
from tests.helpers import assert_same_run, finish, results, start
from tests.speed_helpers import HEADLINE, flags_of

pytestmark = pytest.mark.faults


@pytest.mark.parametrize("method", HEADLINE)
def test_two_nodes_write_what_two_processes_on_one_node_do(config, method):
    fit = ["fit", "--config", config, *flags_of(method)]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    nodes = []
    for node in range(2):
        # Each node has a working folder of its own, as if they shared no disk.
        Path(f"node{node}").mkdir()
        program = [*torchrun, f"--node-rank={node}", "-m", "cl_lightning"]
        flags = ["--trainer.num_nodes=2", "--trainer.devices=1"]
        nodes.append(start(*fit, *flags, program=program, cwd=f"node{node}"))
    outputs = [finish(node).ok().out for node in nodes]
    assert [x.count("final_average_accuracy") for x in outputs] == [1, 0]
    assert list(Path().rglob("results.json")) == [Path("node0/run/results.json")]
    assert results("node0/run")["provenance"]["world_size"] == 2

    for rank in start_ranks(2, *fit, "--trainer.devices=2"):
        rank.finish().ok()
    assert_same_run("node0/run", "run")
