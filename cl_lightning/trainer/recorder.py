"""All that a run writes: checkpoints, config, results and logs."""

import json
import math
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning.pytorch.loggers import Logger, WandbLogger

from cl_lightning.core.errors import CLLightningError, RunError, UserError
from cl_lightning.plots.accuracy_matrix import accuracy_matrix_png
from cl_lightning.runs.checkpoint import Checkpoint, read_checkpoint, read_last
from cl_lightning.runs.folder import CONFIG, LAST, METRICS, PICTURE, RESULTS, RunFolder, writing
from cl_lightning.runs.migrations import FORMAT_VERSION
from cl_lightning.runs.plan import RunState
from cl_lightning.trainer import internals
from cl_lightning.trainer.tracking import wandb_run
from cl_lightning.trainer.tracking.csv_logger import MetricsFile
from cl_lightning.trainer.tracking.wandb_logger import StreamWandbLogger, warn_of_failure

#: Seconds between two pictures of the matrix. A quick task takes less time than drawing one.
_DRAWING_PAUSE = 30


class Recorder:
    """Writes the run folder and feeds the loggers. Only rank 0 opens it.

    Args:
        path: The run folder.
        loggers: The user's loggers, or None for Weights & Biases.
        exits: Closes what the recorder opens, when the run ends.
    """

    def __init__(self, path: Path, loggers: list[Logger] | None, exits: ExitStack) -> None:
        #: The run folder, and where the run is written: there, or in the folder's replacement.
        self.home = self.folder = RunFolder(path)
        #: Empty until `start`, and on other ranks.
        self.loggers: list[Logger] = []
        self._wanted = loggers
        self._exits = exits
        self._metrics_file: MetricsFile | None = None
        self._failure: CLLightningError | None = None
        self._draw_after = time.monotonic() + _DRAWING_PAUSE

    @property
    def uses_wandb(self) -> bool:
        return self._wanted is None or any(isinstance(x, WandbLogger) for x in self._wanted)

    def open(self) -> Checkpoint | None:
        """Lock the folder. Return the checkpoint of a replacement that was stopped, if any."""
        self._exits.callback(self.home.release)
        self.home.claim()
        stopped = self.home.replacement
        if self.home.is_half_replaced:
            self.home.finish_replacing()
            stopped = self.home
        with suppress(UserError):
            return read_checkpoint(stopped.path / LAST)
        return None

    def last_checkpoint(self) -> Checkpoint | None:
        """Return the checkpoint of the run that the folder holds, if it holds one."""
        self.home.refuse_remains()
        return read_last(self.home)

    def resume_replacement(self) -> None:
        if self.home.replacement.path.is_dir():
            self.folder = self.home.replacement

    def begin(self, aside: bool = False) -> None:
        """Make room for a new run. If the folder holds one, or with `aside`, write beside it."""
        self.home.discard_replacement()
        if aside or self.home.run_files():
            self.folder = self.home.replacement
            with writing(self.folder.path):
                self.folder.path.mkdir()

    def finish(self) -> None:
        """If the finished run was written beside another, put it in that one's place."""
        if self.folder is not self.home:
            self._remove_old_pictures()
            self.home.replace()
            self.folder = self.home

    def _remove_old_pictures(self) -> None:
        """Only the old run's checkpoint tells its method's pictures from the user's own."""
        try:
            names = read_checkpoint(self.home.path / LAST)["run_state"]["pictures"]
        except UserError:
            return
        for file in self.home.path.glob("*.png"):
            if file.stem in names:
                with writing(file):
                    file.unlink()

    def start(self, state: RunState, config: dict[str, Any], experiment: str) -> None:
        """Write the config if this is a new run, and start the loggers."""
        path = self.folder.path
        if not (path / CONFIG).exists():
            self.write_config(config)
        self._metrics_file = MetricsFile(path / METRICS, state.metrics_bytes, state.task_number)
        self.loggers = [self._metrics_file]
        tags = ["validation"] if config["data"]["validation_fraction"] else []
        for logger in [None] if self._wanted is None else self._wanted:
            if logger is None or isinstance(logger, WandbLogger):
                try:
                    self.loggers.append(self._start_wandb(logger, state, experiment, tags))
                except Exception as error:  # Whatever is wrong with W&B, training can do without.
                    warn_of_failure(error)
            else:
                self.loggers.append(logger)
        for logger in self.loggers:
            logger.log_hyperparams(config)
            self._exits.callback(logger.save)

    def write_config(self, config: dict[str, Any]) -> None:
        text = yaml.safe_dump(
            {"format_version": FORMAT_VERSION} | config, sort_keys=False, allow_unicode=True
        )
        self.folder.write(CONFIG, text.encode())

    def write_results(self, results: Mapping[str, Any]) -> None:
        self.folder.write(RESULTS, json.dumps(results, indent=2).encode() + b"\n")

    def _start_wandb(
        self, own: WandbLogger | None, state: RunState, experiment: str, tags: list[str]
    ) -> StreamWandbLogger:
        path = self.folder.path
        if own is not None:
            wandb_run.stay_offline_without_key()
            return StreamWandbLogger(
                own.experiment, path, state.task_number, internals.prefix_of(own)
            )
        run = wandb_run.start_wandb(self.home.path, state.run_id, experiment)
        if tags:
            run.tags = (*(run.tags or ()), *tags)
        tracker = StreamWandbLogger(run, path, state.task_number)
        self._exits.push(lambda kind, *_: tracker.finish(exit_code=0 if kind is None else 1))
        return tracker

    @property
    def _trackers(self) -> list[StreamWandbLogger]:
        return [logger for logger in self.loggers if isinstance(logger, StreamWandbLogger)]

    def log(self, metrics: Mapping[str, float | None], step: int) -> None:
        """Log the values that are numbers."""
        numbers = {k: float(v) for k, v in metrics.items() if v is not None and not math.isnan(v)}
        for logger in self.loggers:
            self._send(logger, numbers, step)

    def log_table(self, name: str, rows: Mapping[str, list[float]], step: int) -> None:
        """Log named rows: as a table in W&B, and cell by cell elsewhere."""
        cells = {f"{name}/{key}/{i}": x for key, row in rows.items() for i, x in enumerate(row)}
        for logger in self.loggers:
            if isinstance(logger, StreamWandbLogger):
                data = [[key, *row] for key, row in rows.items()]
                logger.log_rows(name, ["set", *map(str, range(len(data[0]) - 1))], data, step)
            else:
                self._send(logger, cells, step)

    def _send(self, logger: Logger, numbers: dict[str, float], step: int) -> None:
        try:
            logger.log_metrics(numbers, step)
        except RunError as error:
            # The next `save` raises it, where all ranks can stop together.
            self._failure = error

    def save(self, checkpoint: Checkpoint, *names: str) -> None:
        """Write a checkpoint under `names`, and last of all as `last.ckpt`."""
        if self._failure:
            raise self._failure
        if self._metrics_file:
            checkpoint["run_state"]["metrics_bytes"] = self._metrics_file.size
        for name in (*names, LAST):
            self.folder.write(name, partial(torch.save, checkpoint))

    def publish(self, results: Mapping[str, Any], pictures: Mapping[str, bytes], step: int) -> None:
        """Write `results.json`, the matrix's picture and the method's, and show them in W&B."""
        self.write_results(results)
        matrix, tasks, sets = (results[x] for x in ("accuracy_matrix", "tasks", "evaluation_sets"))
        for name, picture in pictures.items():
            self.folder.write(f"{name}.png", picture)
        if not (results["finished"] or self._trackers or time.monotonic() >= self._draw_after):
            return
        png = accuracy_matrix_png(matrix, tasks, sets, results["evaluation_split"])
        self.folder.write(PICTURE, png)
        self._draw_after = time.monotonic() + _DRAWING_PAUSE
        rows = [[name, *row] for name, row in zip(tasks, matrix, strict=True)]
        for tracker in self._trackers:
            tracker.log_rows("accuracy_matrix/table", ["after task", *sets], rows, step)
            tracker.log_png("accuracy_matrix/picture", png, step)
            for name, picture in pictures.items():
                tracker.log_png(f"pictures/{name}", picture, step)

    def upload_checkpoint(self) -> None:
        for tracker in self._trackers:
            tracker.log_checkpoint(self.folder.path / LAST)
