"""What an extension did to the old classes, and how well it learned the new ones."""

from collections.abc import Sequence
from dataclasses import replace

from cl_lightning.core.task import class_names_of
from cl_lightning.data.streams.cutting import TaskSplit, distinct_sets
from cl_lightning.engine.panel import Panel
from cl_lightning.engine.passes import Passes
from cl_lightning.methods.bases.method import Method

OLD_BEFORE, OLD_AFTER, NEW = "old_before", "old_after", "new"


def count(
    method: Method, passes: Passes, splits: Sequence[TaskSplit], part: str
) -> tuple[int, int]:
    """Return (correct, total) on all held-out images of the old classes, or of the new ones."""
    data, old = passes.data, len(class_names_of(method.tasks[: splits[0].task.index]))
    sets = [
        replace(x, evaluation=[y for y in x.evaluation if (y[1] >= old) == (part == NEW)])
        for x in distinct_sets([*data.earlier_splits, *data.partial_splits, *splits])
    ]
    if not (sets := [x for x in sets if x.evaluation]):
        return 0, 0
    label = "new classes" if part == NEW else "old classes"
    correct, total = zip(*passes.evaluate(method, sets, Panel(), label).counts[None], strict=True)
    return sum(correct), sum(total)
