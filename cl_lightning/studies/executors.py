"""Starts a study's runs: as local processes, or as SLURM jobs through submitit."""

import fcntl
import hashlib
import logging
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from subprocess import DEVNULL, Popen
from typing import Any, BinaryIO

import submitit
import torch

from cl_lightning.core.errors import (
    Interrupted,
    RunError,
    UserError,
    check_choice,
    check_range,
    first_line,
)
from cl_lightning.core.settings import typed
from cl_lightning.engine.launch.signals import StopRequest

_POLL_SECONDS = 0.2
#: submitit's own limit is five minutes. A run that reaches this one is requeued, and resumes.
_SLURM_DEFAULTS = {"time": 240}
_REQUEUES = 100
#: Those of submitit's options for `sbatch` that a study may set.
_SLURM_OPTIONS = (
    *("partition", "account", "qos", "constraint", "exclude", "nodelist", "comment", "time"),
    *("nodes", "ntasks_per_node", "cpus_per_task", "gpus_per_node", "gres", "mem", "exclusive"),
    *("setup", "srun_args", "additional_parameters"),
)


@dataclass(frozen=True)
class Launch:
    """One `fit`, whose output goes to `log`. With `overwrite`, it replaces a stale run."""

    arguments: Sequence[str]
    log: Path
    environment: Mapping[str, str]
    overwrite: bool

    def __call__(self, extra: Sequence[str] = ()) -> int:
        with self.log.open("ab") as log:
            return self.run(log, extra, {}, lambda: False)

    def checkpoint(self, *arguments: Any) -> Any:
        """Tell submitit to run the same again when the job's time is up."""
        return submitit.helpers.DelayedSubmission(self, *arguments)

    def run(
        self,
        log: BinaryIO,
        extra: Sequence[str],
        environment: Mapping[str, str],
        stopped: Callable[[], object],
    ) -> int:
        command = [sys.executable, "-P", "-m", "cl_lightning", "fit", *self.arguments, *extra]
        variables = {**self.environment, **os.environ, **environment, "SLURM_RESTART_COUNT": "0"}
        for flags in ([], ["--overwrite"])[: 1 + self.overwrite]:
            process = Popen(
                [*command, *flags], stdin=DEVNULL, stdout=log, stderr=log, env=variables
            )
            while process.poll() is None and not stopped():
                time.sleep(_POLL_SECONDS)
            process.terminate()
            if (status := process.wait()) != UserError.exit_status:
                break
        return status


#: Runs launches, and yields each one's position and exit status as it ends.
Executor = Callable[[Sequence[Launch]], Iterator[tuple[int, int]]]


def make_executor(settings: Mapping[str, Any], out: Path) -> Executor:
    """Check the `executor` of a study file. Nothing is started or written."""
    options = dict(settings)
    check_choice(
        "executor.kind", kind := str(options.pop("kind", "local")).lower(), ("local", "slurm")
    )
    for key in options:
        check_choice("a key of executor", key, _SLURM_OPTIONS if kind == "slurm" else ("jobs",))
    for key in ("jobs", "time", "nodes", "ntasks_per_node", "cpus_per_task"):
        if key in options:
            unit = ", in minutes," * (key == "time")
            options[key] = typed(f"executor.{key}{unit}", options[key], int)
            check_range(f"executor.{key}", options[key], at_least=1)
    if kind == "slurm":
        return lambda launches: _on_slurm(launches, _SLURM_DEFAULTS | options, out)
    return lambda launches: _locally(launches, options.get("jobs"))


def local_slots(jobs: int | None) -> list[dict[str, str]]:
    """Return the environment of each process that runs at once: its GPU and its threads."""
    count = torch.cuda.device_count()
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    visible = gpus.split(",")[:count]
    jobs = jobs or count or 1
    threads = os.environ.get("OMP_NUM_THREADS", str(max(torch.get_num_threads() // jobs, 1)))
    return [
        {"OMP_NUM_THREADS": threads}
        | ({"CUDA_VISIBLE_DEVICES": visible[slot % count]} if count else {})
        for slot in range(jobs)
    ]


def _locally(launches: Sequence[Launch], jobs: int | None) -> Iterator[tuple[int, int]]:
    stop, slots, free = StopRequest(), local_slots(jobs), SimpleQueue[dict[str, str]]()
    for slot in slots:
        free.put(slot)

    def run(launch: Launch) -> int:
        slot = free.get()
        try:
            with launch.log.open("ab") as log:
                # The run inherits this lock. So one that has outlived a killed study is waited for.
                while not (stop.signal_number or _lock(log)):
                    time.sleep(_POLL_SECONDS)
                return stop.signal_number or launch.run(log, (), slot, lambda: stop.signal_number)
        finally:
            free.put(slot)

    with stop.listening(), ThreadPoolExecutor(len(slots)) as pool:
        futures = {pool.submit(run, launch): index for index, launch in enumerate(launches)}
        for future in as_completed(futures):
            if not (future.result() and stop.signal_number):
                yield futures[future], future.result()
    if stop.signal_number:
        raise Interrupted(stop.signal_number)


def _lock(file: BinaryIO) -> bool:
    with suppress(OSError):  # A file system without locks.
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def _on_slurm(
    launches: Sequence[Launch], options: Mapping[str, Any], out: Path
) -> Iterator[tuple[int, int]]:
    if not shutil.which("sbatch"):
        raise UserError("executor.kind is slurm, but this machine has no sbatch.")
    logging.getLogger("submitit").setLevel(logging.ERROR)  # Its warnings would go to stdout.
    executor, jobs = submitit.SlurmExecutor(out / "slurm", max_num_timeout=_REQUEUES), {}
    sizes = {"devices": options.get("ntasks_per_node", 1), "num_nodes": options.get("nodes", 1)}
    for index, launch in enumerate(launches):
        # Jobs of one name take turns, so a study that is started again waits for its earlier ones.
        name = f"{launch.log.stem[:40]}-{hashlib.sha256(bytes(launch.log)).hexdigest()[:8]}"
        executor.update_parameters(**options, job_name=name, dependency="singleton")
        try:
            jobs[index] = executor.submit(launch, [f"--trainer.{k}={x}" for k, x in sizes.items()])
        except submitit.core.utils.FailedJobError as error:
            raise RunError(f"SLURM has refused a job: {first_line(error)}") from error
    positions = {job.job_id: index for index, job in jobs.items()}
    for job in submitit.helpers.as_completed(list(jobs.values()), poll_frequency=2):
        yield positions[job.job_id], 1 if job.exception() else max(job.results(), key=abs)
