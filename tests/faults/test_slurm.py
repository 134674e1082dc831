"""`cluster/train.sbatch` under a real SLURM of one node on loopback, which the test starts."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from tests.custom import fault
from tests.forking import free_port, start_ranks
from tests.helpers import COMMAND, ROOT, assert_same_run, command, finish, results, start

pytestmark = [
    pytest.mark.faults,
    pytest.mark.skipif(
        os.geteuid() != 0 or not shutil.which("slurmd"), reason="Needs root and slurm-wlm."
    ),
]

#: SLURM refuses to start a job in the very second in which it has revoked its credential.
START_SOON = "StartTime=now+3"
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=10
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=localhost NodeHostname={host} NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=localhost Default=YES State=UP
"""


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        logs = {
            x.name: x.read_text()[-2000:] for x in (*Path().glob("*.out"), *Path().glob("*.log"))
        }
        assert time.monotonic() < deadline, logs
        time.sleep(0.5)


@pytest.fixture
def slurm(monkeypatch):
    with ExitStack() as exits:
        home = Path(exits.enter_context(tempfile.TemporaryDirectory()))
        home.chmod(0o755)
        (home / "key").touch(0o600)
        (home / "key").write_bytes(os.urandom(64))
        host, ports = socket.gethostname().partition(".")[0], [free_port(), free_port()]
        (home / "slurm.conf").write_text(CONFIG.format(home=home, host=host, ports=ports))
        monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        files = {
            "socket": "munge.socket",
            "key-file": "key",
            "pid-file": "pid",
            "seed-file": "seed",
        }
        munged = ["munged", "-F", "--force", *(f"--{x}={home / y}" for x, y in files.items())]
        for daemon in (munged, ["slurmctld", "-D"], ["slurmd", "-D", "-N", "localhost"]):
            log = exits.enter_context(Path(f"{daemon[0]}.log").open("w"))
            process = exits.enter_context(subprocess.Popen(daemon, stdout=log, stderr=log))
            exits.callback(process.terminate)
            wait_for((home / "munge.socket").exists, 20)
        wait_for(lambda: output("sinfo", "-h", "-o", "%T") == "idle", 60)
        exits.callback(output, "scancel", "--user=root")
        yield


def test_a_job_array_is_signalled_requeued_and_finished(slurm, config, monkeypatch):
    settings = yaml.safe_load(config.read_text())
    del settings["trainer"]["default_root_dir"]
    config.write_text(yaml.safe_dump(settings))
    monkeypatch.setenv("PATH", f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    sizes = ["--array=4,5", "--ntasks-per-node=2", "--cpus-per-task=1"]
    sizes += ["--gres=none", "--mem=0"]
    script = [ROOT / "cluster/train.sbatch", "--config", config, fault(10, "wait_for_signal")]
    assert output("sbatch", "--parsable", *sizes, *script).isdigit()

    # Whichever seed gets there first waits, until its time limit is brought within five minutes.
    wait_for(lambda: Path("fault").exists() and Path("fault").read_text())
    job = Path("fault").read_text()
    output("scontrol", "update", f"JobId={job}", "TimeLimit=4")
    wait_for(lambda: "Restarts=1" in output("scontrol", "show", "job", job))
    wait_for(lambda: output("squeue", "-h", "-o", "%T", "-j", job) == "PENDING")
    output("scontrol", "update", f"JobId={job}", "TimeLimit=60", START_SOON)
    wait_for(lambda: not output("squeue", "-h"))

    log = Path(f"slurm-{job}.out").read_text()
    assert log.index("Asking SLURM to requeue") < log.index("Resuming")
    for seed in (4, 5):
        provenance = results(f"runs/tiny-seed{seed}")["provenance"]
        assert (provenance["seed"], provenance["world_size"]) == (seed, 2)
    seed = job.partition("_")[2]
    flags = [f"--seed_everything={seed}", "--trainer.devices=2", "--trainer.default_root_dir=run"]
    for rank in start_ranks(2, "fit", "--config", config, *flags):
        rank.finish().ok()
    assert_same_run(f"runs/tiny-seed{seed}", "run")


def test_a_study_runs_as_jobs_and_survives_a_kill_and_a_time_limit(slurm, config, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    content = {"experiments": [config.name], "search": {"model.lr": [0.001, 0.01]}, "seeds": [1, 2]}
    executor = {"kind": "slurm", "cpus_per_task": 2, "time": 30}
    Path("study.yaml").write_text(yaml.safe_dump(content | {"executor": executor}))
    study = ["study", "--config=study.yaml", "--out=out", fault(10, "wait_for_signal")]

    # The study is killed while a job waits, and its successor must wait for that job in turn.
    first = start(*study)
    wait_for(lambda: Path("fault").exists() and Path("fault").read_text())
    first.kill()
    finish(first)
    second, job = start(*study), Path("fault").read_text()
    wait_for(lambda: "Dependency" in output("squeue", "-h", "-o", "%r"))
    output("scancel", "--signal=USR2", job)  # What SLURM sends ahead of the time limit.
    wait_for(lambda: "Restarts=1" in output("scontrol", "show", "job", job))
    wait_for(lambda: output("squeue", "-h", "-o", "%T", "-j", job) == "PENDING")
    output("scontrol", "update", f"JobId={job}", START_SOON)
    on_slurm = finish(second).ok()

    assert sum("Resuming" in x.read_text() for x in Path("out/runs/search").glob("*.log")) == 1
    Path("study.yaml").write_text(yaml.safe_dump(content | {"executor": {"jobs": 2}}))
    assert command("study", "--config=study.yaml", "--out=local").ok().out == on_slurm.out


def test_a_study_waits_for_a_job_that_slurm_takes_away_and_starts_again(slurm, config, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    executor = {"kind": "slurm", "cpus_per_task": 2, "time": 30}
    content = {"experiments": [config.name], "seeds": [1], "executor": executor}
    Path("study.yaml").write_text(yaml.safe_dump(content))
    study = start("study", "--config=study.yaml", "--out=out", fault(10, "wait_for_signal"))
    wait_for(lambda: Path("fault").exists() and Path("fault").read_text())
    job = Path("fault").read_text()
    output("scontrol", "requeue", job)  # SIGTERM without a warning, as in a preemption.
    wait_for(lambda: output("squeue", "-h", "-o", "%T", "-j", job) == "PENDING")
    output("scontrol", "update", f"JobId={job}", START_SOON)

    assert "failed" not in finish(study).ok().err
    assert "Resuming" in Path("out/runs/tiny-seed1.log").read_text()
    assert results("out/runs/tiny-seed1")["finished"]
