"""Reads class folders as `edit` has left the model's classes."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping

from cl_lightning.core.errors import UserError, did_you_mean, listing
from cl_lightning.core.text import composed
from cl_lightning.core.tracking import Track
from cl_lightning.data.catalog import Sample
from cl_lightning.data.settings import StreamSettings
from cl_lightning.data.streams.hashing import with_content
from cl_lightning.data.streams.record import ImageRecord

logger = logging.getLogger(__name__)


def present_names(
    samples: Iterable[Sample], record: ImageRecord, settings: StreamSettings, track: Track
) -> dict[str, str | None]:
    """Return the new name of each class of `samples` that was edited, or None if it was removed."""
    by_class = defaultdict(list)
    for sample in samples:
        by_class[sample.class_name].append(sample)
    spellings = {composed(name): name for name in by_class}
    edited = record.edited_names - set(map(composed, settings.restore_classes))
    names: dict[str, str | None] = {}
    for name, images in by_class.items():
        if composed(name) not in edited:
            continue
        present = record.class_of_folder(name, with_content(images, settings.root, track))
        if present is None:
            names[name] = None
        elif composed(present) != composed(name):
            names[name] = spellings.get(composed(present), present)
    return names


def check_restored(restored: Iterable[str], record: ImageRecord) -> None:
    """Refuse to restore a class that no edit has touched."""
    for name in restored:
        if composed(name) not in record.edited_names:
            raise UserError(
                f"data.restore_classes names '{name}', but `edit` has not removed, merged or "
                f"renamed a class of that name.{did_you_mean(name, record.edited_names)}"
            )


def report_edits(names: Mapping[str, str | None], can_restore: bool) -> None:
    """Say which class folders are not read under their own names."""
    if not names:
        return
    changes = [
        f"'{old}' is left out" if new is None else f"'{old}' is read as '{new}'"
        for old, new in names.items()
    ]
    undo = ""
    removed = [old for old, new in names.items() if new is None]
    if can_restore and removed:
        undo += f" To learn a removed class again, add --data.restore_classes '[{removed[0]}]'."
    if can_restore and len(removed) < len(names):
        undo += " To undo a merge or a new name, extend the run from before the edit."
    logger.warning("As `edit` has decided, %s.%s", listing(changes), undo)
