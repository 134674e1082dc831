"""A study's jobs under scripts that stand in for SLURM. `tests/faults` has a real one."""

import os
import sys
from pathlib import Path

import pytest

from cl_lightning.studies import executors
from tests.custom import fault
from tests.helpers import ROOT, results

#: Keeps the job's script and environment, and loses the job, as if it had been cancelled.
CANCELS = 'cp "$1" job.sh; env > job.env; echo "Submitted batch job 7"'
#: Starts the job at once, and again if it was preempted.
REQUEUES = """
export SLURM_JOB_ID=7
echo 7 > queue
(bash "$1" || SLURM_RESTART_COUNT=1 bash "$1"; : > queue) > job.out 2>&1 &
echo "Submitted batch job 7"
"""
SRUN = 'while [[ $1 != {python} ]]; do shift; done; exec "$@"'


@pytest.fixture
def slurm(monkeypatch):
    Path("bin").mkdir()
    Path("queue").touch()
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr(executors, "_SLURM_POLL_SECONDS", 0.01, raising=False)
    monkeypatch.setattr(executors, "_RESULT_SECONDS", 0, raising=False)

    def install(sbatch):
        scripts = {"sbatch": sbatch, "srun": SRUN.format(python=sys.executable)}
        for name, text in (scripts | {"squeue": "cat queue", "sacct": "false"}).items():
            Path("bin", name).write_text(f"#!/bin/bash\n{text}\n")
            Path("bin", name).chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("options", "asked"),
    [
        ({"gpus_per_node": 1}, {"--cpus-per-task=8", "--mem=32G"}),
        ({"gres": "gpu:a100:2", "ntasks_per_node": 2}, {"--cpus-per-task=8", "--mem=64G"}),
        ({"gpus_per_node": 1, "cpus_per_task": 4, "mem": "9G"}, {"--cpus-per-task=4", "--mem=9G"}),
        (
            {"additional_parameters": {"gpus": 1, "cpus-per-gpu": 6, "mem_per_cpu": "2G"}},
            {"--cpus-per-gpu=6", "--mem-per-cpu=2G"},
        ),
        ({}, set()),
    ],
)
def test_a_job_asks_for_cpus_and_memory_with_its_gpu(cli, write_study, slurm, options, asked):
    slurm(CANCELS)
    done = cli(*write_study(experiments=["tiny.yaml"], executor={"kind": "slurm", **options}))
    words = Path("job.sh").read_text().split()
    assert {word for word in words if word.startswith(("--cpus", "--mem"))} == asked
    assert done.status == 1 and "tiny-seed1 has failed: SLURM has ended job 7" in done.err


def test_a_job_inherits_nothing_from_the_job_that_submits_it(cli, write_study, slurm, monkeypatch):
    slurm(CANCELS)
    own = {"SLURM_JOB_ID": "3", "SLURM_NTASKS": "4", "SLURM_MEM_PER_CPU": "1"}
    site = {"SLURM_CONF": "slurm.conf", "SBATCH_ACCOUNT": "lab"}
    for name, value in (own | site).items():
        monkeypatch.setenv(name, value)
    cli(*write_study(experiments=["tiny.yaml"], executor="slurm"))
    names = {line.partition("=")[0] for line in Path("job.env").read_text().splitlines()}
    assert names >= set(site) and not names & set(own)


@pytest.mark.slow
def test_a_local_study_runs_in_a_job_of_four_tasks(cli, write_study, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "3")
    monkeypatch.setenv("SLURM_NTASKS", "4")
    cli(*write_study(experiments={"means": ["tiny.yaml", "NME"]})).ok()
    assert results("out/runs/means-seed1")["provenance"]["world_size"] == 1
    cli("fit", "--config=tiny.yaml").refused("--ntasks-per-node=4")


@pytest.mark.slow
def test_a_preempted_job_has_not_failed(cli, write_study, slurm):
    slurm(REQUEUES)
    study = write_study(experiments=["tiny.yaml"], set={"model.epochs": 1}, executor="slurm")
    cli(*study, fault(4, "SIGTERM")).ok()
    log = Path("out/runs/tiny-seed1.log").read_text()
    assert log.index("Stopped by SIGTERM") < log.index("Resuming")
