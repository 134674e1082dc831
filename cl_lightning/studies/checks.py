"""Checks a study's configs before any run starts."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from lightning.pytorch.plugins.environments import LightningEnvironment

from cl_lightning.backbone.loading.names import loading_once
from cl_lightning.config.fit_config import Components, FitConfig
from cl_lightning.core.errors import UserError, listing
from cl_lightning.studies.plan import StudyJob
from cl_lightning.trainer.inference_trainer import InferenceTrainer
from cl_lightning.trainer.tracking.quiet import quiet_lightning

_FAULTS_SHOWN = 10


def cpu_trainer(components: Components) -> InferenceTrainer:
    """Make a run's trainer on the CPU: the machine that starts a study need not have its GPUs."""
    return components.make_trainer(
        InferenceTrainer,
        accelerator="cpu",
        devices=1,
        num_nodes=1,
        strategy="auto",
        logger=False,
        plugins=[LightningEnvironment()],
    )


def check_jobs(jobs: Iterable[StudyJob]) -> None:
    """Build each distinct config, and name all mistakes at once. No image is opened."""
    distinct = {job.arguments: job for job in jobs}
    faults = defaultdict(list)
    with loading_once(), silenced():
        for job in distinct.values():
            try:
                config = FitConfig(job.command_line())
                components = config.instantiate()
                trainer = cpu_trainer(components)
                if config.settings.trainer.fast_dev_run:
                    raise UserError("trainer.fast_dev_run keeps no results. Use --dry_run.")
                trainer.check(components.method, components.data, job.seed)
            except UserError as error:
                faults[str(error)].append(job.experiment)
    if faults:
        refuse([f"{listing(dict.fromkeys(names), 4)}: {fault}" for fault, names in faults.items()])


def refuse(faults: Sequence[str], start: str = "No run was started.", end: str = "") -> NoReturn:
    """Stop a study with the first few of its faults, each on a line of its own."""
    lines = [start, *faults[:_FAULTS_SHOWN]]
    if len(faults) > _FAULTS_SHOWN:
        lines.append(f"And {len(faults) - _FAULTS_SHOWN} more.")
    raise UserError("\n".join([*lines, end]).strip())


@contextmanager
def silenced() -> Iterator[None]:
    """Leave the notes and the warnings to each run's own log."""
    logging.disable(logging.WARNING)
    try:
        with quiet_lightning():
            yield
    finally:
        logging.disable(logging.NOTSET)
