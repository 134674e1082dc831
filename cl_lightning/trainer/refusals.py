"""Lightning's options and callbacks that cannot serve a stream of tasks, and what does."""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch import Trainer, callbacks
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.core.errors import UserError, check_range, listing
from cl_lightning.trainer import internals
from cl_lightning.trainer.precision import PRECISIONS

_EPOCHS = "Set model.epochs, which counts per task."
_SMALLER = "For a smaller run, set data.max_images_per_class or data.max_test_images_per_class."
_VALIDATION = "Validation follows whole epochs; see trainer.check_val_every_n_epoch."
_TIME = "Stop the run with SIGTERM, as `timeout` does; the same command resumes it."
_SEARCH = "Try several values with the `search` of `cl-lightning study`."
_STAGES = "A method's stages say what trains; a boundary callback can change its weights."
_CLIPPING = "Each stage clips by its own recipe, so set model.recipe.clip_norm."
_CHECKPOINTS = "The run writes last.ckpt and task-NNN.ckpt itself; see trainer.keep_checkpoints."

_ZERO_IS_OFF = ("limit_val_batches", "num_sanity_val_steps")
#: Option → (Lightning's default, what to do instead).
REFUSED: dict[str, tuple[Any, str]] = {
    "max_epochs": (None, _EPOCHS),
    "min_epochs": (None, _EPOCHS),
    "max_steps": (-1, _EPOCHS),
    "min_steps": (None, _EPOCHS),
    "max_time": (None, _TIME),
    "overfit_batches": (0, _SMALLER),
    "limit_val_batches": (
        None,
        "It must be 0 (no validation) or unset. For fewer images, lower data.monitor_fraction.",
    ),
    "num_sanity_val_steps": (None, "For a quick check, set trainer.fast_dev_run."),
    "model_registry": (None, "trainer.wandb_artifact uploads the final checkpoint."),
    "limit_test_batches": (None, _SMALLER),
    "limit_predict_batches": (None, _SMALLER),
    "val_check_interval": (None, _VALIDATION),
    "gradient_clip_val": (None, _CLIPPING),
    "gradient_clip_algorithm": (None, _CLIPPING),
    "reload_dataloaders_every_n_epochs": (0, "Each stage gets its own loader."),
    "barebones": (False, "Set trainer.logger and trainer.enable_progress_bar to false."),
}
#: One of Lightning's callbacks, or a base of some → what to do instead.
REFUSED_CALLBACKS = {
    "EarlyStopping": "Set model.recipe.patience, which stops each stage by itself.",
    "Timer": _TIME,
    "Checkpoint": _CHECKPOINTS,
    "ProgressBar": "The run has a progress bar of its own: trainer.enable_progress_bar.",
    "BatchSizeFinder": _SEARCH,
    "LearningRateFinder": _SEARCH,
    "BaseFinetuning": _STAGES,
    "ModelPruning": _STAGES,
    "StochasticWeightAveraging": _STAGES,
    "WeightAveraging": _STAGES,
    "GradientAccumulationScheduler": "Set model.recipe.accumulate_grad_batches, for each stage.",
    "SpikeDetection": "Set model.recipe.clip_norm. A loss that is not finite stops the run.",
    "ThroughputMonitor": "results.json holds the seconds of each step, and trainer.profiler more.",
    "BasePredictionWriter": "Use `cl-lightning predict`, or cl_lightning.Predictor.",
}


def refuse_options(options: Mapping[str, Any]) -> None:
    """Refuse options that assume a single fit, and name the setting to use."""
    for name, (default, advice) in REFUSED.items():
        accepted = (default, 0) if name in _ZERO_IS_OFF else (default,)
        if options.get(name, default) not in accepted:
            raise UserError(f"trainer.{name} cannot be used on a stream of tasks. {advice}")
    if options.get("check_val_every_n_epoch", 1) is None:
        raise UserError(f"trainer.check_val_every_n_epoch cannot be null. {_VALIDATION}")
    given = options.get("callbacks") or []
    for callback in given if isinstance(given, list) else [given]:
        if isinstance(callback, BoundaryCallback):
            raise UserError("Boundary callbacks belong in model.callbacks, not trainer.callbacks.")
        for name, advice in REFUSED_CALLBACKS.items():
            if isinstance(callback, getattr(callbacks, name)):
                kind = type(callback).__name__
                raise UserError(f"{kind} cannot be used on a stream of tasks. {advice}")
    for name in (
        "accumulate_grad_batches",
        "limit_train_batches",
        "num_nodes",
        "check_val_every_n_epoch",
    ):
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
