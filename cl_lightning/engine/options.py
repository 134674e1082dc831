"""Lightning's trainer options that cannot serve a stream of tasks."""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from cl_lightning.core.errors import UserError, check_range, listing
from cl_lightning.engine import internals
from cl_lightning.engine.precision import PRECISIONS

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
    "gradient_clip_val": (None, "Set model.clip_norm."),
    "gradient_clip_algorithm": (None, "Set model.clip_norm."),
    "reload_dataloaders_every_n_epochs": (0, "Each stage gets its own loader."),
    "barebones": (False, "Set trainer.logger and trainer.enable_progress_bar to false."),
}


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
