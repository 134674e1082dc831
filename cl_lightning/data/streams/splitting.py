"""Which images of a catalog train, and which are evaluated."""

import logging
from dataclasses import dataclass
from pathlib import Path

from cl_lightning.data.catalog import Catalog, Sample, draw_per_class, hold_out

logger = logging.getLogger(__name__)


@dataclass
class Splitter:
    """Applies the data module's splits and caps.

    Attributes:
        drew_test_images: Whether some catalog had no test images of its own.
    """

    test_fraction: float
    validation_fraction: float
    max_images_per_class: int | None
    max_test_images_per_class: int | None
    seed: int
    drew_test_images: bool = False

    def split(self, catalog: Catalog, where: Path) -> Catalog:
        """Return the catalog with the images to evaluate on as its `test`."""
        train, test = catalog.train, catalog.test
        if test is None:
            test, train = hold_out(train, self.test_fraction, self.seed, "test")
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
            test, train = hold_out(train, self.validation_fraction, self.seed, "validation")
        train = self.cap(train, self.max_images_per_class)
        return Catalog(catalog.classes, train, test, lists_tasks=catalog.lists_tasks)

    def cap(self, samples: list[Sample], cap: int | None) -> list[Sample]:
        """Keep at most `cap` images of each class and domain."""
        if cap is None:
            return samples
        return draw_per_class(samples, lambda _: cap, self.seed, "cap")[0]
