"""Finds, before training, the images of a stream that cannot be read."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cl_lightning.core.errors import UserError, listing
from cl_lightning.core.faults import fault_lines
from cl_lightning.core.tracking import Track
from cl_lightning.data.catalog import Sample
from cl_lightning.data.images.checked import check_files
from cl_lightning.data.streams.cutting import TaskSamples, samples_of

logger = logging.getLogger(__name__)


def readable(
    portions: list[TaskSamples],
    root: Path,
    skip: bool,
    track: Track,
    stretched: bool = True,
    duplicates: Iterable[tuple[Sample, Sample]] = (),
) -> tuple[list[TaskSamples], int]:
    """Return the portions without their unreadable images, and the number of those.

    `duplicates` pairs the copies that were left out with their originals, whose faults they share.
    """
    faults, flat = _examine_files(list(samples_of(portions)), root, track)
    for copy, original in duplicates:
        if original.key in faults:
            faults[copy.key] = f"{copy.image}: a copy of {original.key}"
    if flat and not stretched:
        logger.warning(
            "%d image(s) of more than 8 bits come out flat, as their values do not fit the usual "
            "range: %s. --data.stretch_deep_images true gives each its own range.",
            len(flat),
            listing(flat, limit=3),
        )
    if not faults:
        return portions, 0
    lines = fault_lines(list(faults.values()))
    if not skip:
        raise UserError(
            f"{len(faults)} image(s) cannot be read. Remove them, or pass "
            f"--data.skip_unreadable true:{lines}"
        )
    logger.warning("Skipping %d image(s) that cannot be read:%s", len(faults), lines)
    kept = []
    for portion in portions:
        train, evaluation, monitored = (
            [sample for sample in samples if sample.key not in faults]
            for samples in (portion.train, portion.evaluation, portion.monitored)
        )
        if empty := {x.class_name for x in portion.train} - {x.class_name for x in train}:
            raise UserError(f"No training image can be read for: {listing(sorted(empty))}.")
        kept.append(replace(portion, train=train, evaluation=evaluation, monitored=monitored))
    return kept, len(faults)


def of_unreadable_classes(portions: Sequence[TaskSamples], root: Path, track: Track) -> set[str]:
    """Return the keys of the training images of each class that has no readable one in its task."""
    keys = set()
    for portion in portions:
        faults, _ = _examine_files(portion.train, root, track)
        sound = {sample.class_name for sample in portion.train if sample.key not in faults}
        keys |= {sample.key for sample in portion.train if sample.class_name not in sound}
    return keys


def _examine_files(
    samples: Sequence[Sample], root: Path, track: Track
) -> tuple[dict[str, str], list[str]]:
    """Return the faults by key, and the keys of flat images."""
    files = {sample.key: sample.file for sample in samples if sample.file is not None}
    keys, found = list(files), check_files(list(files.values()), root, track)
    faults = {keys[x]: f"{files[keys[x]]}: {fault}" for x, fault in found.faults.items()}
    return faults, [keys[x] for x in np.flatnonzero(found.flat)]
