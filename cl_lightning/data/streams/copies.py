"""Finds the copies among a source's images, and says what was done about them."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from cl_lightning.core.errors import listing
from cl_lightning.core.tracking import Track
from cl_lightning.data.catalog import Sample, hash_pixels
from cl_lightning.data.images.checked import hash_files
from cl_lightning.data.streams.cutting import TaskSamples, TaskSplit
from cl_lightning.data.streams.record import ImageRecord

logger = logging.getLogger(__name__)

_EXAMPLES = 3


def identify(samples: Iterable[Sample], root: Path, track: Track) -> None:
    """Give each image its `content`, unless it has one."""
    files, paths = [], []
    for sample in samples:
        if sample.content:
            continue
        image = sample.image
        if isinstance(image, np.ndarray):
            _set_content(sample, hash_pixels(image))
        else:
            files.append(sample)
            paths.append(image)
    if files:
        for sample, content in zip(files, hash_files(paths, root, track), strict=True):
            _set_content(sample, content)


def _set_content(sample: Sample, content: int) -> None:
    # In place, as several tasks may share a sample. No comparison reads this field.
    object.__setattr__(sample, "content", content)


@dataclass
class Copies:
    """Leaves copies out of one listing, and keeps count.

    Attributes:
        duplicates: Each image that its class has twice, with the one that stays.
        in_two_classes: Each image that another class has too, with that one. Both stay.
        unscored: The held-out images that the model learns, each with its copy if that is at hand.
    """

    duplicates: dict[Sample, Sample] = field(default_factory=dict)
    in_two_classes: dict[Sample, Sample] = field(default_factory=dict)
    unscored: dict[str, Sample | None] = field(default_factory=dict)

    def drop_duplicates(self, samples: Sequence[Sample]) -> list[Sample]:
        """Keep each image once in its class. The shortest name stays: "x" before "x (1)"."""
        originals: dict[tuple[int, str | None, str], Sample] = {}
        in_any_class: dict[tuple[int, str | None], Sample] = {}
        dropped = set()
        for sample in sorted(_with_a_copy(samples), key=lambda sample: len(sample.key)):
            place = sample.content, sample.domain
            original = originals.setdefault((*place, sample.class_name), sample)
            if original is not sample:
                self.duplicates[sample] = original
                dropped.add(sample.key)
            elif in_any_class.setdefault(place, sample) is not sample:
                self.in_two_classes[sample] = in_any_class[place]
        return [sample for sample in samples if sample.key not in dropped]

    def drop_learned(
        self, portions: Sequence[TaskSamples], record: ImageRecord
    ) -> list[TaskSamples]:
        """Hold out nothing that any of these tasks trains on, or that the model has learned."""
        trained = _by_hash(sample for portion in portions for sample in portion.train)
        learned = _by_hash(sample for portion in portions for sample in portion.monitored) | trained
        return [
            replace(
                portion,
                evaluation=self._unlearned(portion.evaluation, learned, record),
                monitored=self._unlearned(portion.monitored, trained, record),
            )
            for portion in portions
        ]

    def scorable(self, stream: Sequence[TaskSplit], record: ImageRecord) -> list[TaskSplit]:
        """Return one stream's tasks without the held-out images that `record` has as learned."""
        splits = record.scorable(stream)
        for whole, left in zip(stream, splits, strict=True):
            if left is not whole:
                kept = {sample.key for sample, _ in left.evaluation}
                self.unscored |= {
                    sample.key: None for sample, _ in whole.evaluation if sample.key not in kept
                }
        return splits

    def counts(self) -> dict[str, int]:
        """Return the numbers for `results.json`."""
        return {
            "duplicates": len(self.duplicates),
            "in_two_classes": len(self.in_two_classes),
            "not_scored": len(self.unscored),
        }

    def report(self) -> None:
        """Say how many copies there are, with a few examples."""
        if self.duplicates:
            logger.info(
                "%d image(s) are copies of another in their class, and count once: %s",
                len(self.duplicates),
                _pairs((copy.key, original) for copy, original in self.duplicates.items()),
            )
        if self.in_two_classes:
            logger.warning(
                "%d image(s) are in two classes, and count for both, on one side of each split: %s",
                len(self.in_two_classes),
                _pairs((copy.key, original) for copy, original in self.in_two_classes.items()),
            )
        if self.unscored:
            logger.warning(
                "%d image(s) are not scored, as the model learns from them or from a copy: %s",
                len(self.unscored),
                _pairs(self.unscored.items()),
            )

    def _unlearned(
        self, held_out: Sequence[Sample], learned: dict[int, Sample], record: ImageRecord
    ) -> list[Sample]:
        kept = []
        for sample in held_out:
            if sample.is_among(learned) and not sample.official:
                self.unscored[sample.key] = learned.get(sample.content)
            elif record.has_learned(sample):
                self.unscored[sample.key] = None
            else:
                kept.append(sample)
        return kept


def _with_a_copy(samples: Sequence[Sample]) -> list[Sample]:
    contents = np.fromiter((sample.content for sample in samples), np.uint64, len(samples))
    _, kinds, counts = np.unique(contents, return_inverse=True, return_counts=True)
    has_a_copy = (counts[kinds] > 1) & (contents > 0)
    return [samples[position] for position in np.flatnonzero(has_a_copy).tolist()]


def _by_hash(samples: Iterable[Sample]) -> dict[int, Sample]:
    """Index images by their content and by their group."""
    found = {}
    for sample in samples:
        found[sample.content] = found[sample.group] = sample
    found.pop(0, None)
    return found


def _pairs(pairs: Iterable[tuple[str, Sample | None]]) -> str:
    return listing((f"{key} = {other.key}" if other else key for key, other in pairs), _EXAMPLES)
