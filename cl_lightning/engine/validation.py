"""Scores held-out images while a stage trains, and decides when it has trained enough."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from cl_lightning.core.errors import UserError
from cl_lightning.core.recipe import Recipe
from cl_lightning.core.stage import SampledData, Stage
from cl_lightning.core.task import Batch
from cl_lightning.data.streams.cutting import Labelled
from cl_lightning.engine.passes import Passes, evaluating
from cl_lightning.methods.bases.method import Method
from cl_lightning.runs.plan import RunState


def check_stopping(method: Method, stage: Stage, has_images: bool) -> None:
    """Refuse early stopping that would have nothing to watch."""
    if not (stage.recipe and stage.recipe.patience) or isinstance(stage.data, SampledData):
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
    method: Method, stage: Stage, passes: Passes, images: Sequence[Labelled]
) -> dict[str, float]:
    """Return the stage's mean loss, and the accuracy among the present task's classes."""

    def accuracy(batch: Batch) -> Tensor:
        return 100.0 * (method.predict(batch.inputs, method.tasks[-1]).argmax(1) == batch.labels)

    measures: dict[str, Callable[[Batch], Tensor]] = {"val_loss": stage.loss}
    measures |= {"val_accuracy": accuracy} if method.predicts_during(stage) else {}
    sums = torch.zeros(len(measures), dtype=torch.float64)
    # What a loss logs belongs to the training curves.
    with evaluating(method), passes.execution.autocast(), method.without_logging():
        for _, batch in passes.batches([images], None):
            for index, measure in enumerate(measures.values()):
                sums[index] += measure(batch).float().sum().cpu()
    return dict(zip(measures, (passes.ranks.sum(sums) / len(images)).tolist(), strict=True))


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
