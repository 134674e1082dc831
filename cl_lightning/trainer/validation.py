"""Scores held-out images while a stage trains, and decides when it has trained enough."""

from collections.abc import Mapping, Sequence

import torch

from cl_lightning.core.errors import UserError
from cl_lightning.core.recipe import Recipe
from cl_lightning.core.stage import SampledData, Stage
from cl_lightning.data.streams.cutting import Labelled
from cl_lightning.methods.bases.method import Method
from cl_lightning.runs.plan import RunState
from cl_lightning.trainer.passes import Passes, evaluating
from cl_lightning.trainer.user_callbacks import UserCallbacks


def check_stopping(method: Method, stage: Stage, has_images: bool) -> None:
    """Refuse early stopping that would have nothing to watch."""
    if not stage.recipe.patience or isinstance(stage.data, SampledData):
        return
    if not has_images:
        raise UserError(
            f"The stage '{stage.name}' has a patience, but nothing is validated. Set "
            "data.monitor_fraction, such as to 0.1, and leave trainer.limit_val_batches unset."
        )
    if stage.recipe.monitor == "val_accuracy" and not method.predicts_during(stage):
        raise UserError(
            f"{type(method).__name__} cannot predict during the stage '{stage.name}', so its "
            "recipe's monitor must be val_loss."
        )


def validate(
    method: Method,
    stage: Stage,
    passes: Passes,
    images: Sequence[Labelled],
    callbacks: UserCallbacks,
) -> dict[str, float]:
    """Return the stage's mean loss, and the accuracy among the present task's classes."""
    predicts = method.predicts_during(stage)
    names = ["val_loss", "val_accuracy"] if predicts else ["val_loss"]
    sums = torch.zeros(len(names), dtype=torch.float64)
    with evaluating(method), callbacks.running("validation"):
        for _, batch in passes.batches([images], None):
            callbacks.batch_start(batch)
            # What a loss logs belongs to the training curves.
            with passes.execution.autocast(), method.logging_to(lambda *_, **__: None):
                sums[0] += stage.loss(batch).float().sum().cpu()
                logits = method.predict(batch.inputs, method.tasks[-1]) if predicts else None
            if logits is not None:
                sums[1] += 100 * (logits.argmax(1) == batch.labels).sum().cpu()
            callbacks.batch_end(logits, batch)
        metrics = dict(zip(names, (passes.ranks.sum(sums) / len(images)).tolist(), strict=True))
        callbacks.show(metrics)
    return metrics


def has_stalled(recipe: Recipe, scores: Mapping[str, float], state: RunState) -> bool:
    """Note a validation in the run's state, and tell whether the patience has run out."""
    if not recipe.patience:
        return False
    score = -scores["val_loss"] if recipe.monitor == "val_loss" else scores[recipe.monitor]
    if state.best is None or score > state.best + recipe.min_delta:
        state.best, state.waited = score, 0
    else:
        state.waited += 1
    return state.waited >= recipe.patience
