"""Scores held-out images while a stage trains, and decides when it has trained enough."""

from collections.abc import Mapping, Sequence
from unittest.mock import patch

import torch

from cl_lightning.core.errors import UserError
from cl_lightning.core.recipe import Recipe
from cl_lightning.core.stage import SampledData, Stage
from cl_lightning.data.streams.cutting import Labelled
from cl_lightning.engine.passes import Passes, evaluating
from cl_lightning.engine.plan import RunState
from cl_lightning.methods.bases.method import Method


def check_stopping(method: Method, stage: Stage, has_images: bool) -> None:
    """Refuse early stopping that would have nothing to watch."""
    if not (stage.recipe and stage.recipe.patience) or isinstance(stage.data, SampledData):
        return
    if not has_images:
        raise UserError(
            f"The stage '{stage.name}' has a patience, but nothing is validated. Set "
            "data.monitor_fraction, such as to 0.1, and leave trainer.limit_val_batches unset."
        )
    if stage.recipe.monitor == "val_accuracy" and not method.predicts_while_training:
        raise UserError(
            f"{type(method).__name__} fits its classifier only after training, so "
            "model.recipe.monitor must be val_loss."
        )


def validate(
    method: Method, stage: Stage, passes: Passes, images: Sequence[Labelled]
) -> dict[str, float]:
    """Return the stage's mean loss, and the accuracy among the present task's classes."""
    sums, task = torch.zeros(3, device=passes.ranks.device), method.tasks[-1]
    # What a loss logs belongs to the training curves.
    with evaluating(method), passes.execution.autocast(), patch.object(method, "log", _nothing):
        for _, batch in passes.batches([images], None):
            sums[0] += len(batch.labels)
            sums[1] += stage.loss(batch).sum()
            if method.predicts_while_training:
                sums[2] += (method.predict(batch.inputs, task).argmax(1) == batch.labels).sum()
    count, loss, right = passes.ranks.sum(sums).tolist()
    accuracy = {"val_accuracy": 100 * right / count} if method.predicts_while_training else {}
    return {"val_loss": loss / count, **accuracy}


def has_stalled(recipe: Recipe | None, figures: Mapping[str, float], state: RunState) -> bool:
    """Note a validation in the run's state, and tell whether the patience has run out."""
    if not (recipe and recipe.patience):
        return False
    score = figures[recipe.monitor] * (-1 if recipe.monitor == "val_loss" else 1)
    if state.best is None or score > state.best + recipe.min_delta:
        state.best, state.waited = score, 0
    else:
        state.waited += 1
    return state.waited >= recipe.patience


def _nothing(*args: object, **kwargs: object) -> None:
    pass
