"""The settings that decide a run's results, and whether a stored run has had the same."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer

from cl_lightning.backbone.execution import Execution
from cl_lightning.core.configured import describe
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.data.pipeline import ImagePipeline
from cl_lightning.data.streams.stream import TaskStream
from cl_lightning.methods.bases.method import Method
from cl_lightning.runs.config import run_config
from cl_lightning.runs.staleness import StoredInputs, check_current
from cl_lightning.runs.user_code import code_hashes
from cl_lightning.trainer.options import Options
from cl_lightning.trainer.precision import (
    FrozenPrecision,
    PrecisionRequest,
    plugin_for,
    resolve_frozen_precision,
)
from cl_lightning.trainer.readout_collection import ReadoutCollection

#: Stands for the config of a run that has not begun.
NEW_RUN: Mapping[str, Any] = {"trainer": {}, "data": {}}


@dataclass(frozen=True)
class FitArguments:
    """The arguments of `StreamTrainer.fit`. `parent` is its `start_from`."""

    method: Method
    data: TaskStreamDataModule
    experiment: str = ""
    trainer_config: Mapping[str, Any] = field(default_factory=dict)
    parent: Path | None = None
    overwrite: bool = False
    accept_changed_code: bool = False


@dataclass(frozen=True)
class RunSettings:
    """A trainer's settings, some of which the device or a resumed run has yet to decide.

    Attributes:
        asks_float16: Whether `precision` was 16-mixed, which Lightning changes on a CPU.
    """

    trainer: Trainer
    options: Options
    readouts: ReadoutCollection
    precision: PrecisionRequest
    asks_float16: bool

    def set_precision(self, execution: Execution, began_with: Mapping[str, Any]) -> None:
        """Decide the arithmetic, given the config that the run began with."""
        strategy, stored = self.trainer.strategy, began_with["trainer"]
        device = strategy.root_device
        precision, execution.tf32 = self.precision.resolve(device, stored)
        requested = self.options.frozen_precision
        execution.frozen_precision = resolve_frozen_precision(requested, device, stored)
        if precision != self.trainer.precision:
            strategy.precision_plugin = plugin_for(precision, device)

    def in_use(self, tf32: bool, frozen_precision: FrozenPrecision | None) -> dict[str, Any]:
        """Return the settings beyond Lightning's that are in use and decide the results."""
        settings: dict[str, Any] = {}
        if tf32:
            settings["tf32"] = True
        if self.readouts:
            settings["readouts"] = describe(self.readouts)
        return settings | self.options.shortcuts(frozen_precision)

    def config(
        self, arguments: FitArguments, pipeline: ImagePipeline, in_use: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Describe the run in the form of a config file."""
        # A run stores where it augments, as the two places draw different changes.
        data = arguments.data.recorded_arguments | {"augment_on_device": pipeline.augment_on_device}
        return run_config(self.trainer, arguments.method, data, in_use)

    def code_hashes(self, arguments: FitArguments, config: Mapping[str, Any]) -> dict[str, str]:
        """Return a hash of each of the user's modules that the run uses."""
        parts = [
            *arguments.method.modules(),
            *self.readouts.values(),
            arguments.data.settings.source,
        ]
        return code_hashes(config, parts)

    def check_current(
        self, stored: StoredInputs, folder: Path, arguments: FitArguments, stream: TaskStream | None
    ) -> None:
        """Raise `StaleRun` unless `fit` would give a stored run. Nothing is changed.

        What the command leaves to the device counts as the run had it, so any machine can ask.
        """
        began_with = stored.settings or NEW_RUN
        device = self.trainer.strategy.root_device
        pipeline = arguments.data.pipeline.resolve_augmentation(device, began_with["data"])
        precision, tf32 = self.precision.resolve(device, began_with["trainer"])
        if self.asks_float16 and began_with["trainer"].get("precision") == "16-mixed":
            precision = "16-mixed"
        frozen_precision = self.options.frozen_precision
        if frozen_precision == "auto":
            frozen_precision = began_with["trainer"].get("frozen_precision")
        in_use = {"precision": precision} | self.in_use(tf32, frozen_precision)
        config = self.config(arguments, pipeline, in_use)
        check_current(
            stored,
            folder,
            config=config,
            method=arguments.method,
            stream=stream,
            code={} if arguments.accept_changed_code else self.code_hashes(arguments, config),
            parent=arguments.parent,
        )
