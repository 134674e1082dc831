"""The trainer's options: its own, and those of Lightning that cannot serve a stream of tasks."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Annotated, Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from cl_lightning.backbone.execution import Execution
from cl_lightning.core.caches import FEATURES, cache_folder
from cl_lightning.core.errors import UserError, check_range, listing
from cl_lightning.core.settings import Count, Range, Role, Whole, check_fields, settings_with
from cl_lightning.core.store import DEFAULT_MEGABYTES, Store
from cl_lightning.engine import internals
from cl_lightning.engine.precision import PRECISIONS, FrozenPrecision
from cl_lightning.methods.bases.method import Method

_EPOCHS = "Set model.epochs, which counts per task."
_SMALLER = "For a smaller run, set data.max_images_per_class or data.max_test_images_per_class."
_VALIDATION = "Evaluation follows each task; see data.validation_fraction."

#: Option → (Lightning's default, what to do instead).
REFUSED: dict[str, tuple[Any, str]] = {
    "max_epochs": (None, _EPOCHS),
    "min_epochs": (None, _EPOCHS),
    "max_steps": (-1, _EPOCHS),
    "min_steps": (None, _EPOCHS),
    "max_time": (None, "Stop the run with SIGTERM; the same command resumes it."),
    "overfit_batches": (0, _SMALLER),
    "limit_val_batches": (None, _SMALLER),
    "limit_test_batches": (None, _SMALLER),
    "limit_predict_batches": (None, _SMALLER),
    "val_check_interval": (None, _VALIDATION),
    "check_val_every_n_epoch": (1, _VALIDATION),
    "gradient_clip_val": (None, "Set model.recipe.clip_norm."),
    "gradient_clip_algorithm": (None, "Set model.recipe.clip_norm."),
    "reload_dataloaders_every_n_epochs": (0, "Each stage gets its own loader."),
    "barebones": (False, "Set trainer.logger and trainer.enable_progress_bar to false."),
}


@dataclass(frozen=True)
class Options:
    """`StreamTrainer`'s arguments of the same names."""

    evaluate_every_n_tasks: Count
    stability_gap_every_n_steps: Count | None
    class_distances: bool
    fast_dev_run: Whole
    wandb_artifact: bool
    cache_megabytes: Whole
    compile: bool | str
    sync_every_n_steps: Count
    diagnostics: bool | None
    query_once: Annotated[bool, Role.SHORTCUT] = False
    keep_patches: Annotated[float, Range(above=0, at_most=1), Role.SHORTCUT] = 1.0
    frozen_precision: Annotated[FrozenPrecision | None, Role.SHORTCUT] = None
    store_megabytes: Whole = DEFAULT_MEGABYTES

    def __post_init__(self) -> None:
        check_fields(self, "trainer.{}")
        if isinstance(self.compile, str) and self.compile not in torch.compiler.list_backends(()):
            raise UserError(
                f"trainer.compile is '{self.compile}', but must be true, false or a backend of "
                "torch.compile."
            )

    def shortcuts(self, execution: Execution) -> dict[str, Any]:
        """Return the settings in use that change the arithmetic, and so the results."""
        settled = replace(self, frozen_precision=execution.frozen_precision)
        values = {name: getattr(settled, name) for name in settings_with(Role.SHORTCUT, Options)}
        return {name: x for name, x in values.items() if x != getattr(Options, name)}

    def diagnoses(self, method: Method, last_task: bool) -> bool:
        """Decide whether an evaluation also measures the routing."""
        if self.diagnostics is None:
            return last_task or not method.diagnoses_slowly
        return self.diagnostics

    def check(self, method: Method) -> None:
        """Refuse a shortcut that the method cannot take."""
        if self.keep_patches < 1 and method.needs_all_patches:
            raise UserError(
                f"{type(method).__name__} learns something for each patch position, so "
                "trainer.keep_patches must be 1."
            )

    def execution(self, autocast: Callable[[], AbstractContextManager[Any]]) -> Execution:
        compiler = "inductor" if self.compile is True else self.compile or None
        stores = self.store_megabytes and self.cache_megabytes
        store = Store(cache_folder() / FEATURES, self.store_megabytes * 2**20) if stores else None
        return Execution(self.cache_megabytes * 2**20, compiler, autocast, store)


def refuse_options(options: Mapping[str, Any]) -> None:
    """Refuse options that assume a single fit, and name the setting to use."""
    for name, (default, mend) in REFUSED.items():
        if options.get(name, default) != default:
            raise UserError(f"trainer.{name} cannot be used on a stream of tasks. {mend}")
    for name in ("accumulate_grad_batches", "limit_train_batches", "num_nodes"):
        check_range(f"trainer.{name}", options.get(name), at_least=1)
    check_range("trainer.log_every_n_steps", options.get("log_every_n_steps"), at_least=0)


def refuse_setup(trainer: Trainer) -> None:
    """Refuse a strategy or a precision under which the run's guarantees would not hold."""
    strategy = trainer.strategy
    is_ddp = type(strategy) is DDPStrategy and internals.starts_ranks_as_scripts(strategy)
    if not is_ddp and not isinstance(strategy, SingleDeviceStrategy):
        raise UserError(
            "This trainer.strategy cannot run a stream, whose ranks must live from task to task. "
            "Use 'ddp' or 'auto'; in a notebook, use one device."
        )
    if trainer.precision not in PRECISIONS:
        raise UserError(
            f"trainer.precision is '{trainer.precision}', which would convert the frozen weights. "
            f"Use one of {listing(PRECISIONS)}."
        )
