"""What an extension did to the old classes, and how well it learned the new ones."""

from dataclasses import replace

from cl_lightning.core.task import class_names_of
from cl_lightning.data.streams.cutting import distinct_sets
from cl_lightning.trainer.readout_collection import ReadoutCollection
from cl_lightning.trainer.stream_run import StreamRun

OLD_BEFORE, OLD_AFTER, NEW = "old_before", "old_after", "new"


def score_extension(run: StreamRun, part: str) -> None:
    """Record (correct, total) on all held-out images of the old classes, or of the new ones.

    A run that extends no other records nothing.
    """
    if not run.state.parent:
        return
    old_classes = len(class_names_of(run.method.tasks[: run.state.first_task]))
    sets = []
    for split in distinct_sets([*run.earlier_splits, *run.partial_splits, *run.splits]):
        images = [
            (sample, label)
            for sample, label in split.evaluation
            if (label >= old_classes) == (part == NEW)
        ]
        if images:
            sets.append(replace(split, evaluation=images))
    counts = []
    if sets:
        activity = "new classes" if part == NEW else "old classes"
        counts = run.passes.evaluate(run.method, sets, ReadoutCollection(), activity).counts[None]
    correct, total = sum(correct for correct, _ in counts), sum(total for _, total in counts)
    run.state.extension_counts[part] = correct, total
