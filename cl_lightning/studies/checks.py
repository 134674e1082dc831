"""Checks a study's configs before any run starts, and tells which runs are done and current."""

import hashlib
import json
import logging
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import yaml
from lightning.pytorch import Trainer

from cl_lightning.backbone.loading.names import loading_once
from cl_lightning.config.fit_parser import FitParser
from cl_lightning.core.errors import UserError, listing
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.data.streams.cutting import split_hash
from cl_lightning.engine.side_work import SideTrainer
from cl_lightning.engine.tracking.quiet import quiet_lightning
from cl_lightning.runs.folder import LAST, RESULTS, write_whole, writing
from cl_lightning.runs.stored_stream import data_arguments
from cl_lightning.runs.user_code import code_hashes
from cl_lightning.studies.plan import Job

_STAMP = ".study"
_FAULTS_SHOWN = 10


class _OnTheCPU(FitParser):
    """The machine that starts a study need not have its GPUs."""

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        own = {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "strategy": "auto"}
        self.trainer_class = SideTrainer
        return super().instantiate_trainer(**own, logger=False, plugins=None)


class _Unbuilt(FitParser):
    def instantiate_classes(self) -> None:
        """Load no weights."""


class Records:
    """Notes what each finished run was made from, so that no process need start to find out."""

    def __init__(self) -> None:
        self._stamp = cache(self._make_stamp)
        self._images = cache(_hash_of_images)

    def is_done(self, job: Job) -> bool:
        """Tell whether a run is finished, and surely of the present settings, code and images.

        If it is not sure, `fit` decides. A `results.json` that was put there alone is trusted.
        """
        try:
            if not json.loads((job.folder / RESULTS).read_bytes())["finished"]:
                return False
            if not (job.folder / _STAMP).exists():
                return not (job.folder / LAST).exists()
            stored = json.loads((job.folder / _STAMP).read_bytes())
            return all(x is None or stored[k] == x for k, x in self._stamp(job.arguments).items())
        except (OSError, ValueError, KeyError, TypeError, UserError):
            return False

    def prepare(self, job: Job) -> None:
        """Look at a run's code and images now: they may be edited while it waits or runs."""
        self._stamp(job.arguments)

    def note_done(self, job: Job) -> None:
        with writing(job.folder / _STAMP):
            write_whole(job.folder / _STAMP, json.dumps(self._stamp(job.arguments)).encode())

    def _make_stamp(self, arguments: tuple[str, ...]) -> dict[str, str | None]:
        with _silent():
            cli = _Unbuilt(arguments)
            config = yaml.safe_load(cli.parser.dump(cli.config, skip_validation=True))
            config["data"].pop("num_workers")
            trainer = cli.trainer_config()
            for key in ("logger", "enable_progress_bar"):
                trainer.pop(key, None)
            facts = config["model"], config["data"], trainer, code_hashes(config)
            settings = hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()
            return {"settings": settings, "images": self._images(json.dumps(config["data"]))}


def check_jobs(jobs: Iterable[Job]) -> None:
    """Build each distinct config, and name all mistakes at once. No image is opened."""
    faults = defaultdict(list)
    with loading_once(), _silent():
        for job in {x.arguments: x for x in jobs}.values():
            try:
                cli = _OnTheCPU(job.command_line())
                assert isinstance(cli.trainer, SideTrainer)
                if cli.config.trainer.fast_dev_run:
                    raise UserError("trainer.fast_dev_run keeps no results. Use --dry_run.")
                cli.trainer.check(cli.model, cli.datamodule, job.seed)
            except UserError as error:
                faults[str(error)].append(job.experiment)
    if faults:
        lines = [f"\n{listing(dict.fromkeys(names), 4)}: {x}" for x, names in faults.items()]
        rest = f"\nAnd {len(lines) - _FAULTS_SHOWN} more." * (len(lines) > _FAULTS_SHOWN)
        raise UserError(f"No run was started.{''.join(lines[:_FAULTS_SHOWN])}{rest}")


def _hash_of_images(settings: str) -> str | None:
    """Return None if the images are gone, which leaves a finished run standing."""
    with suppress(UserError, OSError):
        data = TaskStreamDataModule(**data_arguments(json.loads(settings), sys.modules.keys()))
        return split_hash(data.index(1))
    return None


@contextmanager
def _silent() -> Iterator[None]:
    """Leave the notes and the warnings to each run's own log."""
    logging.disable(logging.WARNING)
    try:
        with quiet_lightning():
            yield
    finally:
        logging.disable(logging.NOTSET)
