"""The trainer's work inside one fit: seeds, schedule, loss checks and epoch checkpoints."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from cl_lightning.core.errors import RunError
from cl_lightning.core.seeding import derive_seed, reseed, run_seed
from cl_lightning.core.stage import SampledData, Stage
from cl_lightning.runs.plan import RunState
from cl_lightning.trainer.options import Options
from cl_lightning.trainer.passes import Passes
from cl_lightning.trainer.validation import has_stalled


@dataclass(eq=False)
class StageDriver(Callback):
    """Drives one stage from `state.epoch` to its end.

    Attributes:
        epochs: The stage's length in this run.
        optimizer_state: From a checkpoint inside the stage, or None.
        record: Logs metrics at a step. (Lightning overwrites the `log` attribute of a callback.)
        save: Writes a checkpoint, given the optimiser's state.
        after_step: Called with the number of optimiser steps that the stage has taken.
        validate: Scores the validation images, if there are any.
    """

    stage: Stage
    epochs: int
    state: RunState
    passes: Passes
    optimizer_state: dict[str, Any] | None
    record: Callable[[Mapping[str, float | None], int], None]
    save: Callable[[dict[str, Any]], None]
    after_step: Callable[[int], None]
    options: Options
    validate: Callable[[], dict[str, float]] | None = None
    #: This rank's share of each loss that has not been read yet.
    _unread: list[Tensor] = field(default_factory=list)
    _base_rates: list[float] = field(default_factory=list)
    _losses: list[float] = field(default_factory=list)
    _epoch_start: float = 0.0
    _epoch_images: int = 0

    def epoch_seed(self) -> int:
        """Return the seed of the present epoch's order and augmentations, alike on all ranks."""
        return derive_seed(run_seed(), self.state.task, self.stage.name, self.state.epoch)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        optimizer = trainer.optimizers[0]
        self._base_rates = [group["lr"] for group in optimizer.param_groups]
        if self.optimizer_state is not None:
            optimizer.load_state_dict(self.optimizer_state)
        batches = int(trainer.num_training_batches) * (self.epochs - self.state.epoch)
        self.passes.display.start(self._label(), batches, ends_step=True)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        reseed(self.epoch_seed())
        self._losses = []
        self._epoch_start, self._epoch_images = time.monotonic(), 0
        pl_module.stage_epoch = self.state.epoch  # type: ignore[assignment]
        # The last epoch sees whole images, as evaluation will.
        last = self.state.epoch == self.epochs - 1
        self.passes.execution.keep_patches = 1.0 if last else self.options.keep_patches
        if schedule := self.stage.schedule:
            for group, rate in zip(
                trainer.optimizers[0].param_groups, self._base_rates, strict=True
            ):
                group["lr"] = schedule(self.state.epoch, rate)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        # Only now, so that this batch was loaded and sent while the device ran the last step.
        if len(self._unread) >= self.options.steps_between_syncs(self.passes.ranks.device):
            self._read_losses()
        reseed(self.epoch_seed(), batch_idx, trainer.global_rank)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        # Until an optimiser step, gradients are still accumulating.
        step, every = trainer.global_step, trainer.log_every_n_steps  # type: ignore[attr-defined]
        stepped = step > self.state.global_step
        logged = stepped and every and step % every == 0
        self._unread.append(outputs["share"])
        self._epoch_images += batch.global_size
        if logged:
            self._read_losses()
            self.record({f"{self.stage.name}/loss": self._losses[-1]}, step)
        self.passes.display.advance()
        if stepped:
            self.state.global_step = step
            accumulation = trainer.accumulate_grad_batches
            per_epoch = math.ceil(trainer.num_training_batches / accumulation)
            self.after_step(self.state.epoch * per_epoch + batch_idx // accumulation + 1)

    def _read_losses(self) -> None:
        """Wait for the device and the other ranks. Stop on a signal, or on divergence."""
        shares, self._unread = torch.stack(self._unread), []
        for loss in self.passes.ranks.poll(shares):
            if not math.isfinite(loss):
                where = f"task {self.state.task + 1}, {self._label()}"
                raise not_finite(f"The loss became {loss} in {where}")
            self._losses.append(loss)

    def measure_epoch(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Validate and log. As in Lightning, this precedes the user's `on_train_epoch_end`."""
        if self._unread:
            self._read_losses()
        if not isinstance(self.stage.data, SampledData):
            self.state.trained_images += self._epoch_images
            self.state.training_seconds += time.monotonic() - self._epoch_start
        optimizer, name = trainer.optimizers[0], self.stage.name
        groups = zip(self.stage.groups, optimizer.param_groups, strict=True)
        self.state.epoch += 1
        validated = {}
        if self.validate and self.state.epoch % (trainer.check_val_every_n_epoch or 1) == 0:
            validated = self.validate()
            trainer.should_stop |= has_stalled(self.stage.recipe, validated, self.state)
        self.record(
            {
                f"{name}/epoch": self.state.epoch,
                f"{name}/epoch_loss": fmean(self._losses) if self._losses else None,
                f"{name}/lr": optimizer.param_groups[0]["lr"],
                **{f"{name}/lr/{x}": group["lr"] for x, group in groups if group["params"]},
                **{f"{name}/{key}": value for key, value in validated.items()},
            },
            self.state.global_step,
        )

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        optimizer, name = trainer.optimizers[0], self.stage.name
        # The last epoch is saved as the end of the plan's step, without the optimiser.
        if self.state.epoch < self.epochs and not trainer.should_stop:
            # An epoch on sampled data takes less time than a checkpoint, or a line in a log.
            long = not isinstance(self.stage.data, SampledData)
            if long:
                self.save(optimizer.state_dict())
            self.passes.display.rename(self._label(), print_line=long)
        elif self.state.epoch < self.epochs:
            self.passes.display.say(f"stage {name} stops early, after epoch {self.state.epoch}")

    def _label(self) -> str:
        return f"stage {self.stage.name}, epoch {self.state.epoch + 1}/{self.epochs}"


def not_finite(what: str) -> RunError:
    """Word a divergence that all ranks have seen."""
    error = RunError(
        f"{what}. The last good checkpoint is intact. A lower learning rate or "
        "--trainer.precision 32-true may help, in a new run folder."
    )
    error.on_all_ranks = True
    return error
