"""Starts a study's runs: as local processes, or as SLURM jobs through submitit."""

import hashlib
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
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
from cl_lightning.trainer.launch.signals import StopRequest

_POLL_SECONDS = 0.2
#: submitit's own limit is five minutes. A run that reaches this one is requeued, and resumes.
_MINUTES = 240
#: What a task with a GPU asks for. SLURM's own default is one CPU, which would starve the GPU.
_CPUS_WITH_GPU, _GIGABYTES_WITH_GPU = 8, 32
_REQUEUES = 100
_SLURM_POLL_SECONDS = 2
#: How long a result may take to show on a shared file system, and the pause between two `squeue`.
_RESULT_SECONDS = 30
#: Those of submitit's options for `sbatch` that a study may set.
_SLURM_OPTIONS = (
    *("partition", "account", "qos", "constraint", "exclude", "nodelist", "comment", "time"),
    *("nodes", "ntasks_per_node", "cpus_per_task", "gpus_per_node", "gres", "mem", "exclusive"),
    *("setup", "srun_args", "additional_parameters"),
)


@dataclass(frozen=True)
class Launch:
    """One `fit`, whose output goes to `log`."""

    arguments: Sequence[str]
    log: Path
    environment: Mapping[str, str]

    def __call__(self, extra: Sequence[str] = ()) -> int:
        """Be a SLURM job."""
        with self.log.open("ab") as log:
            status = self.run(log, extra, os.environ, lambda: False)
        if status in (128 + signal.SIGTERM, -signal.SIGTERM):
            # Preempted, perhaps. submitit would store a returned status as the job's result, and
            # the study would take the job for ended although SLURM starts it again.
            raise SystemExit(128 + signal.SIGTERM)
        return status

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
        variables = {**self.environment, **environment}
        process = Popen(command, stdin=DEVNULL, stdout=log, stderr=log, env=variables)
        while process.poll() is None and not stopped():
            time.sleep(_POLL_SECONDS)
        process.terminate()
        return process.wait()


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
    if not isinstance(options.get("additional_parameters", {}), dict):
        raise UserError("executor.additional_parameters must hold options of sbatch with values.")
    if kind == "slurm":
        return lambda launches: _on_slurm(launches, _slurm_defaults(options) | options, out)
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

    # Inside a SLURM job, Lightning would take each run for one rank of that job.
    inherited = {name: x for name, x in os.environ.items() if not name.startswith("SLURM_")}

    def run(launch: Launch) -> int:
        slot = free.get()
        try:
            with launch.log.open("ab") as log:
                # The run inherits this lock. So one that has outlived a killed study is waited for.
                while not (stop.signal_number or _lock(log)):
                    time.sleep(_POLL_SECONDS)
                if stop.signal_number:
                    return stop.signal_number
                return launch.run(log, (), inherited | slot, lambda: stop.signal_number)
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
    """Return False if another process holds the file. Unlike filelock's, a child inherits this."""
    if sys.platform == "win32":
        return True
    import fcntl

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
    size_flags = [f"--trainer.{name}={size}" for name, size in sizes.items()]
    for index, launch in enumerate(launches):
        # Jobs of one name take turns, so a study that is started again waits for its earlier ones.
        name = f"{launch.log.stem[:40]}-{hashlib.sha256(bytes(launch.log)).hexdigest()[:8]}"
        executor.update_parameters(**options, job_name=name, dependency="singleton")
        try:
            with _outside_own_job():
                jobs[index] = executor.submit(launch, size_flags)
        except submitit.core.utils.FailedJobError as error:
            raise RunError(f"SLURM has refused a job: {first_line(error)}") from error
    yield from _as_jobs_end(jobs, launches)


def _slurm_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a job asks for where the study does not say."""
    given = {**options, **options.get("additional_parameters", {})}
    names = {name.replace("-", "_") for name in given}
    defaults: dict[str, Any] = {"time": _MINUTES}
    if any(name.startswith("gpus") for name in names) or "gpu" in str(given.get("gres")):
        if not names & {"cpus_per_task", "cpus_per_gpu"}:
            defaults["cpus_per_task"] = _CPUS_WITH_GPU
        if not names & {"mem", "mem_per_cpu", "mem_per_gpu"}:
            defaults["mem"] = f"{_GIGABYTES_WITH_GPU * options.get('ntasks_per_node', 1)}G"
    return defaults


@contextmanager
def _outside_own_job() -> Iterator[None]:
    """If the study is itself a SLURM job, keep that job's sizes from those that it submits."""
    if "SLURM_JOB_ID" not in os.environ:
        yield
        return
    of_the_site = {
        name: value
        for name, value in os.environ.items()
        if name == "SLURM_CONF" or name.startswith("SBATCH_")
    }
    with submitit.helpers.clean_env():
        os.environ.update(of_the_site)
        yield


def _as_jobs_end(
    jobs: Mapping[int, "submitit.Job[int]"], launches: Sequence[Launch]
) -> Iterator[tuple[int, int]]:
    """Wait until each job has left a result, or has left the queue without one."""
    waiting, absent, next_look = dict(jobs), set[int](), 0.0
    while waiting:
        lost = set[int]()
        if time.monotonic() >= next_look:
            next_look = time.monotonic() + _RESULT_SECONDS
            queued = _queued_jobs()
            if queued is not None:
                absent_now = {index for index, job in waiting.items() if job.job_id not in queued}
                lost, absent = absent & absent_now, absent_now
        for index, job in list(waiting.items()):
            tasks = [job.task(task) for task in range(job.num_tasks)]
            if all(task.paths.result_pickle.exists() for task in tasks):
                status = 1 if job.exception() else max(job.results(), key=abs)
            elif index in lost:
                with launches[index].log.open("a") as log:
                    log.write(f"\nerror: SLURM has ended job {job.job_id} before its run ended.\n")
                status = 1
            else:
                continue
            del waiting[index]
            yield index, status
        time.sleep(_SLURM_POLL_SECONDS if waiting else 0)


def _queued_jobs() -> list[str] | None:
    """Return the user's jobs that wait or run, or None if SLURM does not answer just now."""
    command = ["squeue", "--all", "--noheader", "--format=%i", f"--user={os.getuid()}"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    return None if answer.returncode else answer.stdout.split()
