"""The summary that precedes training."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from cl_lightning.core.errors import listing
from cl_lightning.core.task import Task
from cl_lightning.data.streams import TaskSplit
from cl_lightning.engine.stream_run import StreamRun

logger = logging.getLogger(__name__)

_TASKS_SHOWN = 20


def announce(run: StreamRun, folder: Path, resumed: bool) -> None:
    """Say what is about to be learned, and where it goes."""
    splits, data = run.splits, run.passes.data
    logger.info(
        "%s on %s: %d %s-incremental task(s), %d classes, %d training and %d %s images.",
        type(run.method).__name__,
        run.method.backbone.name,
        len(splits),
        data.scenario,
        len({label for split in splits for label in split.task.classes}),
        sum(len(split.train) for split in splits),
        sum(len(split.evaluation) for split in splits),
        data.evaluation_split,
    )
    earlier = run.method.tasks[: run.state.first_task]
    for line in task_lines(splits, earlier, data.evaluation_split):
        logger.info("  %s", line if line.isprintable() else ascii(line))
    if data.online:
        logger.info("data.online is on: each stage on images lasts one epoch.")
    if resumed:
        logger.info(
            "Resuming %s at task %d, step '%s'.", folder, run.state.task + 1, run.state.step
        )
    else:
        logger.info("Run folder: %s", folder)


def task_lines(splits: Sequence[TaskSplit], earlier: Sequence[Task], held_out: str) -> list[str]:
    """Describe each task: its images, and its classes with the training images of each."""
    known = {label for task in earlier for label in task.classes}
    lines = []
    for split in splits[:_TASKS_SHOWN]:
        task, counts = split.task, Counter(label for _, label in split.train)
        parts = [f"{task.name}: {len(split.train)} training, {len(split.evaluation)} {held_out}"]
        for kind, is_known in (("new", False), ("known", True)):
            pairs = zip(task.classes, task.class_names, strict=True)
            if names := [f"{name} ({counts[x]})" for x, name in pairs if (x in known) == is_known]:
                parts.append(f"{len(names)} {kind}: {listing(names, limit=5)}")
        lines.append("; ".join(parts))
        known.update(task.classes)
    rest = len(splits) - _TASKS_SHOWN
    return lines + ([f"and {rest} more task(s)"] if rest > 0 else [])
