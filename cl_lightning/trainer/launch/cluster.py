"""What a job of several processes needs beside training: requeueing, and words for a lost peer."""

import logging
import os
import re
import signal
import subprocess
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import SLURMEnvironment
from torch.distributed import DistError

from cl_lightning.core.errors import Interrupted, RunError, UserError, first_line
from cl_lightning.trainer import internals
from cl_lightning.trainer.launch.ranks import Ranks

logger = logging.getLogger(__name__)

_RESUME = "The last good checkpoint is intact, and the same command resumes the run."


def check_allocation(trainer: Trainer) -> None:
    """Refuse numbers of devices and nodes that are not those of `srun` or `torchrun`."""
    if trainer.strategy.launcher:
        try:
            environment = internals.cluster_environment(trainer)
            environment.validate_settings(trainer.num_devices, trainer.num_nodes)
        except ValueError as error:
            raise UserError(f"{error} Set trainer.devices and trainer.num_nodes.") from error


@contextmanager
def naming_lost_processes() -> Iterator[None]:
    """Word the errors that torch raises when another process of the job is gone."""
    try:
        yield
    except (RuntimeError, ConnectionError, EOFError, FileNotFoundError) as error:
        if _comes_from_a_dead_worker(error):
            raise RunError(
                f"A loader worker has died, perhaps for lack of memory. {_RESUME}"
            ) from error
        if isinstance(error, DistError) or re.search(r"gloo/transport/", str(error)):
            raise RunError(
                f"Another rank has died or cannot be reached. {_RESUME}\n({first_line(error)})"
            ) from error
        raise


def _comes_from_a_dead_worker(error: Exception) -> bool:
    if isinstance(error, RuntimeError):
        return str(error).startswith("DataLoader worker (pid")
    # A worker that is only just dying looks alive to torch, but cannot hand over its tensors.
    modules = [
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    return "multiprocessing.resource_sharer" in modules


@contextmanager
def requeueing(trainer: Trainer, ranks: Ranks) -> Iterator[None]:
    """Under SLURM, have the job started again once SIGUSR1 has stopped it."""
    try:
        yield
    except Interrupted as stop:
        environment = internals.cluster_environment(trainer)
        wanted = isinstance(environment, SLURMEnvironment) and environment.auto_requeue
        if wanted and stop.args[0] == signal.SIGUSR1:
            # All wait for the answer: a rank that left first would have `srun` kill the others.
            ranks.first(_requeue)
        raise


def _requeue() -> None:
    job = os.environ.get("SLURM_JOB_ID", "")
    # One job of an array has the array's own number, which alone would name all of its jobs.
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
        job = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    logger.info("Asking SLURM to requeue job %s.", job)
    try:
        subprocess.run(["scontrol", "requeue", job], check=True, timeout=60)
    except (OSError, subprocess.SubprocessError) as error:
        logger.warning("Job %s was not requeued (%s). Submit it again.", job, first_line(error))
