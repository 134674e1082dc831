"""Finds, before training, the images of a stream that cannot be read."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cl_lightning.core.errors import UserError, listing
from cl_lightning.core.faults import fault_lines
from cl_lightning.core.tracking import Track
from cl_lightning.data.catalog import Sample
from cl_lightning.data.images.checked import check_files
from cl_lightning.data.streams.cutting import Portion
from cl_lightning.data.streams.ledger import samples_of

logger = logging.getLogger(__name__)


def readable(
    portions: list[Portion], root: Path, skip: bool, track: Track, stretched: bool = True
) -> tuple[list[Portion], int]:
    """Return the portions without their unreadable images, and the number of those."""
    samples = list(samples_of(portions))
    faults, flat = examine_files(samples, root, track)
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


def examine_files(
    samples: Sequence[Sample], root: Path, track: Track
) -> tuple[dict[str, str], list[str]]:
    """Give each file its `content`. Return the faults by key, and the keys of flat images."""
    files = {x.key: x.image for x in samples if not isinstance(x.image, np.ndarray)}
    keys, found = list(files), check_files(list(files.values()), root, track)
    contents = dict(zip(keys, found.contents.tolist(), strict=True))
    for sample in samples:
        # In place, as several tasks may share a sample. No comparison reads this field.
        object.__setattr__(sample, "content", contents.get(sample.key, 0))
    faults = {keys[x]: f"{files[keys[x]]}: {fault}" for x, fault in found.faults.items()}
    return faults, [keys[x] for x in np.flatnonzero(found.flat)]
