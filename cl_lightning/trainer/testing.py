"""What `StreamTrainer.test` measures."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from cl_lightning.data.streams.cutting import TaskSplit
from cl_lightning.methods.bases.method import Method
from cl_lightning.metrics.accuracy import AccuracyMatrix
from cl_lightning.trainer.passes import Passes, evaluating
from cl_lightning.trainer.readout_collection import ReadoutCollection
from cl_lightning.trainer.user_callbacks import UserCallbacks


def score_splits(
    method: Method,
    readouts: ReadoutCollection,
    splits: Sequence[TaskSplit],
    passes: Passes,
    callbacks: UserCallbacks,
) -> dict[str, Any]:
    """Return the accuracies of a trained method and of its readouts on each evaluation set."""
    passes.ranks.each(partial(readouts.check, method))
    readouts.to(passes.ranks.device)
    method.to(passes.ranks.device)
    tasks = [split.task for split in splits]
    with evaluating(method), callbacks.running("test"):
        counts = passes.evaluate(method, splits, readouts, callbacks=callbacks).counts
        matrices = {head: AccuracyMatrix([row], tasks) for head, row in counts.items()}
        matrix = matrices.pop(None)
        names = [f"accuracy/{name}" for name in matrix.sets]
        callbacks.show(dict(zip(names, matrix.rows[0], strict=True)))
        callbacks.show({"stream/final_average_accuracy": matrix.final_average_accuracy})
    return {
        "evaluation_sets": matrix.sets,
        "evaluation_sizes": matrix.sizes,
        **_accuracies(matrix),
        "readouts": {name: _accuracies(of_readout) for name, of_readout in matrices.items()},
    }


def _accuracies(matrix: AccuracyMatrix) -> dict[str, Any]:
    return {
        "accuracies": matrix.rows[0],
        "final_average_accuracy": matrix.final_average_accuracy,
        "pooled_accuracy": matrix.pooled_accuracy,
    }
