"""Which images of a catalog train, and which are evaluated."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from cl_lightning.core.seeding import derive_seed
from cl_lightning.core.tracking import Track
from cl_lightning.data.catalog import Catalog, Sample, draw_per_class
from cl_lightning.data.settings import StreamSettings
from cl_lightning.data.streams.copies import Copies, drop_duplicates, drop_learned
from cl_lightning.data.streams.cutting import TaskSamples
from cl_lightning.data.streams.hashing import tasks_with_content, with_content
from cl_lightning.data.streams.record import ImageRecord

logger = logging.getLogger(__name__)

#: Whether each unit that has got a side is held out.
Sides = dict[Hashable, bool]


def hold_out(
    samples: Sequence[Sample],
    fraction: float,
    rank: Callable[[Sample], int],
    unit_of: Callable[[Sample], Hashable],
    sides: Sides,
) -> tuple[list[Sample], list[Sample]]:
    """Return (held out, rest), in the given order. The images of one unit stay together.

    A class of a domain gives the units that come first by `rank`: one or more, but never its last.
    Units that have a side in `sides` keep it, and the others are entered there.
    """
    by_class: dict[tuple[str | None, str], dict[Hashable, None]] = defaultdict(dict)
    for sample in sorted(samples, key=rank):
        by_class[sample.domain, sample.class_name][unit_of(sample)] = None
    # First of all, so that no class loses its last image to a class that shares it.
    for units in by_class.values():
        if all(sides.get(unit) is not False for unit in units):
            undecided = [unit for unit in units if unit not in sides]
            last = (undecided or list(units))[-1]
            sides[last] = False
    for units in by_class.values():
        held_out_already = sum(1 for unit in units if sides.get(unit))
        wanted = max(round(fraction * len(units)), 1) - held_out_already
        undecided = [unit for unit in units if unit not in sides]
        for position, unit in enumerate(undecided):
            sides[unit] = position < wanted
    held_out = [sample for sample in samples if sides[unit_of(sample)]]
    rest = [sample for sample in samples if not sides[unit_of(sample)]]
    return held_out, rest


class Splitter:
    """Applies the splits and caps, for one call of `build_stream`.

    Attributes:
        seen: The images that the model has had before this stream.
        by_content: Whether copies count once and stay together. If not, each file is by itself.
        copies: The copies that were found so far.
        drew_test_images: Whether some catalog had no test images of its own.
    """

    def __init__(
        self, settings: StreamSettings, seen: ImageRecord, by_content: bool, track: Track
    ) -> None:
        self.settings = settings
        self.seen = seen
        self.by_content = by_content
        self.track = track
        self.copies = Copies()
        self.drew_test_images = False
        # By the purpose of a draw. They are shared, as a copy may lie in another data set or task.
        self._sides: dict[str, Sides] = defaultdict(dict)

    def forget_draws(self) -> None:
        """Let the next `split` put each image on either side again."""
        self._sides.clear()

    def deduplicated(self, catalog: Catalog) -> Catalog:
        """Keep each image once in its class and split, unless `split` does that after its caps."""
        return catalog if self._only_caps(catalog) else self._without_duplicates(catalog)

    def split(self, catalog: Catalog, where: Path | None = None) -> Catalog:
        """Return the catalog with the images to evaluate on as its `test`."""
        settings = self.settings
        train, test = catalog.train, catalog.test
        if test is None:
            test, train = self._hold_out(train, settings.test_fraction, "test")
            self.drew_test_images = True
            if settings.test_fraction:
                logger.info(
                    "%s has no test images: holding out %g%% of each class (data.split_seed %d).",
                    where or settings.root,
                    100 * settings.test_fraction,
                    settings.split_seed,
                )
        test = self.cap(test, settings.max_test_images_per_class)
        if settings.validation_fraction:
            test, train = self._hold_out(train, settings.validation_fraction, "validation")
        train = self.cap(train, settings.max_images_per_class)
        split = replace(catalog, train=train, test=test, pretrained=False)
        return self._without_duplicates(split) if self._only_caps(catalog) else split

    def cap(self, samples: list[Sample], cap: int | None) -> list[Sample]:
        """Keep at most `cap` images of each class and domain."""
        if cap is None:
            return samples
        drawn, _ = draw_per_class(samples, lambda _: cap, self.settings.split_seed, "cap")
        return drawn

    def finish(self, tasks: Sequence[TaskSamples]) -> list[TaskSamples]:
        """Set aside each task's monitored images, and hold out nothing that the model learns."""
        finished = []
        for task in tasks_with_content(tasks, self.settings.root, self.track):
            monitored, train = self._hold_out(
                list(task.train), self.settings.monitor_fraction, "monitor"
            )
            finished.append(replace(task, train=train, monitored=monitored))
        if self.by_content:
            finished, copies = drop_learned(finished, self.seen)
            self.copies |= copies
        return finished

    def _only_caps(self, catalog: Catalog) -> bool:
        """Tell whether caps alone choose the images, so that the others need never be read."""
        settings = self.settings
        draws = catalog.test is None or settings.validation_fraction
        has_cap = settings.max_images_per_class or settings.max_test_images_per_class
        return bool(has_cap and not draws)

    def _without_duplicates(self, catalog: Catalog) -> Catalog:
        if catalog.official or not self.by_content:
            return catalog
        catalog = replace(catalog, train=self._each_once(catalog.train))
        if catalog.test is None or self.settings.validation_fraction:  # Tuning opens no test image.
            return catalog
        return replace(catalog, test=self._each_once(catalog.test))

    def _each_once(self, samples: Sequence[Sample]) -> list[Sample]:
        remaining, copies = drop_duplicates(with_content(samples, self.settings.root, self.track))
        self.copies |= copies
        return remaining

    def _hold_out(
        self, samples: list[Sample], fraction: float, purpose: str
    ) -> tuple[list[Sample], list[Sample]]:
        def rank(sample: Sample) -> int:
            # A class's draw depends neither on other classes nor on any library's generator.
            return derive_seed(self.settings.split_seed, purpose, sample.key)

        if not fraction:
            return [], samples
        if not self.by_content:
            return hold_out(samples, fraction, rank, attrgetter("key"), {})
        samples = with_content(samples, self.settings.root, self.track)
        sides = self._sides[purpose]
        if self.seen:
            sides |= self._recorded_sides(samples, purpose)
        return hold_out(samples, fraction, rank, attrgetter("unit"), sides)

    def _recorded_sides(self, samples: Iterable[Sample], purpose: str) -> Sides:
        """Keep the side of each image that comes again, as under another label."""
        seen, sides = self.seen, {}
        is_scored = purpose == self.settings.evaluation_split
        for sample in samples:
            is_repeat = seen.has_had(sample, "trained") or seen.has_had(sample, "held_out")
            if is_repeat and self.settings.leaves_out_repeats:
                continue
            if seen.has_learned(sample):
                sides[sample.unit] = False
            elif is_scored and seen.holds_out(sample):
                sides[sample.unit] = True
        return sides
