"""Which images of a catalog train, and which are evaluated."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path

from cl_lightning.core.seeding import derive_seed
from cl_lightning.data.catalog import Catalog, Sample, draw_per_class
from cl_lightning.data.streams.copies import Copies
from cl_lightning.data.streams.cutting import TaskSamples, samples_of
from cl_lightning.data.streams.record import ImageRecord

logger = logging.getLogger(__name__)

#: Whether each unit that has got a side is held out.
Sides = dict[Hashable, bool]


def hold_out(
    samples: Sequence[Sample],
    fraction: float,
    rank: Callable[[Sample], int],
    unit: Callable[[Sample], Hashable],
    sides: Sides,
) -> tuple[list[Sample], list[Sample]]:
    """Return (held out, rest), in the given order. The images of one `unit` stay together.

    A class of a domain gives the units that come first by `rank`: one or more, but never its last.
    Units that have a side in `sides` keep it, and the others are entered there.
    """
    by_class: dict[tuple[str | None, str], dict[Hashable, None]] = defaultdict(dict)
    for sample in sorted(samples, key=rank):
        by_class[sample.domain, sample.class_name][unit(sample)] = None
    # First of all, so that no class loses its last image to a class that shares it.
    for units in by_class.values():
        if all(sides.get(one) is not False for one in units):
            undecided = [one for one in units if one not in sides]
            sides[(undecided or list(units))[-1]] = False
    for units in by_class.values():
        wanted = max(round(fraction * len(units)), 1) - sum(sides.get(one, 0) for one in units)
        for position, one in enumerate([one for one in units if one not in sides]):
            sides[one] = position < wanted
    held_out = [sample for sample in samples if sides[unit(sample)]]
    return held_out, [sample for sample in samples if not sides[unit(sample)]]


@dataclass
class Splitter:
    """Applies the data module's splits and caps.

    Attributes:
        identify: Gives images their content.
        record: The images that the model has had before this stream.
        by_content: Whether copies count once and stay together. If not, each file is by itself.
        leaves_out_repeats: Whether the images that the model has had will be left out.
        copies: What was left out for being a copy.
        drew_test_images: Whether some catalog had no test images of its own.
    """

    test_fraction: float
    validation_fraction: float
    monitor_fraction: float
    max_images_per_class: int | None
    max_test_images_per_class: int | None
    seed: int
    identify: Callable[[Iterable[Sample]], None]
    record: ImageRecord
    by_content: bool
    leaves_out_repeats: bool
    copies: Copies = field(default_factory=Copies)
    drew_test_images: bool = False
    #: By the purpose of a draw. They are shared, as a copy may lie in another data set or task.
    _sides: dict[str, Sides] = field(default_factory=lambda: defaultdict(dict), init=False)

    def anew(self) -> "Splitter":
        """Return a splitter like this one that has drawn nothing yet."""
        return replace(self)

    def deduplicated(self, catalog: Catalog) -> Catalog:
        """Keep each image once in its class and split, unless `split` does that after its caps."""
        return catalog if self._only_caps(catalog) else self._without_duplicates(catalog)

    def split(self, catalog: Catalog, where: Path) -> Catalog:
        """Return the catalog with the images to evaluate on as its `test`."""
        train, test = catalog.train, catalog.test
        if test is None:
            test, train = self._hold_out(train, self.test_fraction, "test")
            self.drew_test_images = True
            if self.test_fraction:
                logger.info(
                    "%s has no test images: holding out %g%% of each class (data.split_seed %d).",
                    where,
                    100 * self.test_fraction,
                    self.seed,
                )
        test = self.cap(test, self.max_test_images_per_class)
        if self.validation_fraction:
            test, train = self._hold_out(train, self.validation_fraction, "validation")
        train = self.cap(train, self.max_images_per_class)
        split = replace(catalog, train=train, test=test, pretrained=False)
        return self._without_duplicates(split) if self._only_caps(catalog) else split

    def cap(self, samples: list[Sample], cap: int | None) -> list[Sample]:
        """Keep at most `cap` images of each class and domain."""
        if cap is None:
            return samples
        return draw_per_class(samples, lambda _: cap, self.seed, "cap")[0]

    def finish(self, portions: Sequence[TaskSamples]) -> list[TaskSamples]:
        """Set aside each task's monitored images, and hold out nothing that the model learns."""
        self.identify(samples_of(portions))
        finished = []
        for portion in portions:
            monitored, train = self._hold_out(portion.train, self.monitor_fraction, "monitor")
            finished.append(replace(portion, train=train, monitored=monitored))
        return self.copies.drop_learned(finished, self.record) if self.by_content else finished

    def _only_caps(self, catalog: Catalog) -> bool:
        """Tell whether caps alone choose the images, so that the others need never be read."""
        draws = catalog.test is None or self.validation_fraction
        return not draws and bool(self.max_images_per_class or self.max_test_images_per_class)

    def _without_duplicates(self, catalog: Catalog) -> Catalog:
        if catalog.official or not self.by_content:
            return catalog
        self.identify(catalog.train)
        catalog = replace(catalog, train=self.copies.drop_duplicates(catalog.train))
        if catalog.test is None or self.validation_fraction:  # Tuning opens no test image.
            return catalog
        self.identify(catalog.test)
        return replace(catalog, test=self.copies.drop_duplicates(catalog.test))

    def _hold_out(
        self, samples: list[Sample], fraction: float, purpose: str
    ) -> tuple[list[Sample], list[Sample]]:
        def rank(sample: Sample) -> int:
            # A class's draw depends neither on other classes nor on any library's generator.
            return derive_seed(self.seed, purpose, sample.key)

        if not fraction:
            return [], samples
        if not self.by_content:
            return hold_out(samples, fraction, rank, attrgetter("key"), {})
        self.identify(samples)
        sides = self._sides[purpose]
        if self.record:
            sides |= self._recorded_sides(samples, purpose)
        return hold_out(samples, fraction, rank, attrgetter("unit"), sides)

    def _recorded_sides(self, samples: Iterable[Sample], purpose: str) -> Sides:
        """Keep the side of each image that comes again, as under another label."""
        record, sides = self.record, {}
        is_scored = purpose == ("validation" if self.validation_fraction else "test")
        for sample in samples:
            is_repeat = record.has_had(sample, "trained") or record.has_had(sample, "held_out")
            if is_repeat and self.leaves_out_repeats:
                continue
            if record.has_learned(sample):
                sides[sample.unit] = False
            elif is_scored and record.holds_out(sample):
                sides[sample.unit] = True
        return sides
