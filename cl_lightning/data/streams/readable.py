"""Finds, before training, the images of a stream that cannot be read."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from cl_lightning.core.errors import UserError, listing
from cl_lightning.core.tracking import Track
from cl_lightning.data.images.checked import new_faults
from cl_lightning.data.streams.cutting import Portion

logger = logging.getLogger(__name__)


def readable(
    portions: list[Portion], root: Path, skip: bool, track: Track
) -> tuple[list[Portion], int]:
    """Return the portions without their unreadable images, and the number of those."""
    files = {
        sample.key: sample.image
        for portion in portions
        for sample in (*portion.train, *portion.evaluation, *portion.monitored)
        if not isinstance(sample.image, np.ndarray)
    }
    found = new_faults(list(files.values()), root, track)
    faults = {key: found[position] for position, key in enumerate(files) if position in found}
    if not faults:
        return portions, 0
    lines = "".join(f"\n  {files[key]}: {fault}" for key, fault in faults.items())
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
