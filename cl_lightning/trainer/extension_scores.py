"""What an extension did to the old classes, and how well it learned the new ones."""

from collections.abc import Sequence
from dataclasses import replace

from cl_lightning.core.task import class_names_of
from cl_lightning.data.streams.cutting import TaskSplit, distinct_sets
from cl_lightning.methods.bases.method import Method
from cl_lightning.trainer.passes import Passes
from cl_lightning.trainer.readout_collection import ReadoutCollection

OLD_BEFORE, OLD_AFTER, NEW = "old_before", "old_after", "new"


def count(
    method: Method, passes: Passes, splits: Sequence[TaskSplit], first_task: int, part: str
) -> tuple[int, int]:
    """Return (correct, total) on all held-out images of the old classes, or of the new ones."""
    old_classes = len(class_names_of(method.tasks[:first_task]))
    sets = []
    for split in distinct_sets(splits):
        images = [
            (sample, label)
            for sample, label in split.evaluation
            if (label >= old_classes) == (part == NEW)
        ]
        if images:
            sets.append(replace(split, evaluation=images))
    if not sets:
        return 0, 0
    activity = "new classes" if part == NEW else "old classes"
    counts = passes.evaluate(method, sets, ReadoutCollection(), activity).counts[None]
    return sum(correct for correct, _ in counts), sum(total for _, total in counts)
