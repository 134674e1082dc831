"""Two real processes on loopback. The contract compares them with one."""

import signal
import sys
from pathlib import Path

import pytest

from tests.custom import fault
from tests.forking import on_two_ranks
from tests.helpers import assert_same_run, command, logged, results

pytestmark = pytest.mark.slow


def test_two_ranks_stop_together_and_resume_exactly(config):
    fit = ["fit", "--config", config, "--trainer.devices=2", "--trainer.class_distances=true"]
    stopped = command(*fit, fault(10, "SIGTERM", rank=1))
    assert stopped.status == 128 + signal.SIGTERM
    assert stopped.err.count("Stopped by SIGTERM") == 1
    on_two_ranks(*fit).ok()
    assert results()["provenance"]["world_size"] == 2

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    unbroken = "--trainer.default_root_dir=unbroken"
    done = command(*fit, unbroken, program=[*torchrun, "-m", "cl_lightning"]).ok()
    assert done.out.count("final_average_accuracy") == 1
    assert_same_run("run", "unbroken")


def test_a_dead_rank_ends_the_job_and_one_process_can_finish_it(cli, config):
    two = ["fit", "--config", config, "--trainer.devices=2"]
    assert command(*two, fault(10, "SIGKILL", rank=1)).status != 0
    assert "Resuming" in cli("fit", "--config", config).ok().err
    assert [task for _, task, _ in logged("task")] == [1, 2, 3]


def test_a_missing_reduction_is_named(config):
    flags = ["--model.callbacks.bad=tests.custom.ForgetsToSum"]
    stopped = on_two_ranks("fit", "--config", config, *flags)
    stopped.refused("different states after ForgetsToSum.on_task_end", status=1)


def test_a_mistake_found_after_the_launch_is_reported_once(config):
    stopped = command("fit", "--config", config, "--trainer.devices=2", "--data.num_tasks=7")
    assert stopped.refused("only 6 classes").err.count("error:") == 1


def test_ranks_with_different_seeds_are_refused(config):
    Path("per_rank.py").write_text(
        "import os, sys\n"
        "from cl_lightning.cli.main import run\n"
        "if 'LOCAL_RANK' in os.environ:\n"
        "    sys.argv.append('--seed_everything=2')\n"
        "run()\n"
    )
    fit = ["fit", "--config", config, "--trainer.devices=2"]
    command(*fit, program=[sys.executable, "per_rank.py"]).refused("different seeds")
