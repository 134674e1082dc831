"""Finds, before training, the images of a stream that cannot be read."""

import logging
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cl_lightning.core.errors import UserError, listing
from cl_lightning.core.faults import fault_lines
from cl_lightning.core.tracking import Track
from cl_lightning.data.catalog import Sample
from cl_lightning.data.images.checked import check_files
from cl_lightning.data.settings import StreamSettings
from cl_lightning.data.streams.copies import Copies
from cl_lightning.data.streams.cutting import TaskSamples, samples_of

logger = logging.getLogger(__name__)


def readable(
    tasks: Sequence[TaskSamples], settings: StreamSettings, copies: Copies, track: Track
) -> tuple[list[TaskSamples], int]:
    """Return the tasks without their unreadable images, and the number of those.

    The duplicates among `copies` were left out already, and share the faults of their originals.
    """
    faults, flat = _examine_files(samples_of(tasks), settings.root, track)
    for copy, original in copies.duplicates.items():
        if original.key in faults:
            faults[copy.key] = f"{copy.image}: a copy of {original.key}"
    if flat and not settings.stretch_deep_images:
        logger.warning(
            "%d image(s) of more than 8 bits come out flat, as their values do not fit the usual "
            "range: %s. --data.stretch_deep_images true gives each its own range.",
            len(flat),
            listing(flat, limit=3),
        )
    if not faults:
        return list(tasks), 0
    lines = fault_lines(list(faults.values()))
    if not settings.skip_unreadable:
        raise UserError(
            f"{len(faults)} image(s) cannot be read. Remove them, or pass "
            f"--data.skip_unreadable true:{lines}"
        )
    logger.warning("Skipping %d image(s) that cannot be read:%s", len(faults), lines)
    return [_task_without(task, faults) for task in tasks], len(faults)


def of_unreadable_classes(tasks: Sequence[TaskSamples], root: Path, track: Track) -> set[str]:
    """Return the keys of the training images of each class that has no readable one in its task."""
    keys = set()
    for task in tasks:
        faults, _ = _examine_files(task.train, root, track)
        readable_classes = {sample.class_name for sample in _without(task.train, faults)}
        keys |= {sample.key for sample in task.train if sample.class_name not in readable_classes}
    return keys


def _task_without(task: TaskSamples, keys: Container[str]) -> TaskSamples:
    train = _without(task.train, keys)
    emptied = {sample.class_name for sample in task.train} - {sample.class_name for sample in train}
    if emptied:
        raise UserError(f"No training image can be read for: {listing(sorted(emptied))}.")
    return replace(
        task,
        train=train,
        evaluation=_without(task.evaluation, keys),
        monitored=_without(task.monitored, keys),
    )


def _without(samples: Iterable[Sample], keys: Container[str]) -> list[Sample]:
    return [sample for sample in samples if sample.key not in keys]


def _examine_files(
    samples: Iterable[Sample], root: Path, track: Track
) -> tuple[dict[str, str], list[str]]:
    """Return the faults by key, and the keys of flat images."""
    files = {sample.key: sample.file for sample in samples if sample.file is not None}
    keys, paths = list(files), list(files.values())
    checked = check_files(paths, root, track)
    faults = {}
    for position, fault in checked.faults.items():
        faults[keys[position]] = f"{paths[position]}: {fault}"
    return faults, [keys[position] for position in np.flatnonzero(checked.flat)]
