"""What a source lists, before it is cut into tasks."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from cl_lightning.core.seeding import derive_seed


@dataclass(frozen=True, slots=True)
class Sample:
    """One labelled image.

    Attributes:
        key: Names the image within its source, wherever the source lies.
        stored: A file, or uint8 pixels [H, W] or [H, W, 3].
        class_name: The label, as text.
        domain: The domain's name, if the source has domains.
        folder: Where the path `stored` starts. That path can then be the very object `key`, which
            saves a third of a large index.
        content: A hash of the file's bytes, once it has been checked. Else 0.
    """

    key: str
    stored: str | Path | np.ndarray = field(compare=False)
    class_name: str
    domain: str | None = None
    folder: str = field(default="", compare=False)
    content: int = field(default=0, compare=False)

    @property
    def image(self) -> str | Path | np.ndarray:
        """The file, or the pixels."""
        return f"{self.folder}/{self.stored}" if self.folder else self.stored


@dataclass(frozen=True)
class Catalog:
    """A source's images.

    Attributes:
        classes: The class names in the source's natural order.
        train: The training images.
        test: The held-out images, or None if the source sets none aside.
        pretrained: Whether these are the classes of a backbone's own classifier, in its order.
        lists_tasks: Whether the source has chosen the tasks itself, and its domains are those.
    """

    classes: list[str]
    train: list[Sample]
    test: list[Sample] | None
    pretrained: bool = False
    lists_tasks: bool = False

    @property
    def domains(self) -> list[str]:
        """The domains in order of appearance; empty if the source has none."""
        return list(dict.fromkeys(x.domain for x in self.train if x.domain is not None))

    def only(self, classes: Iterable[str]) -> "Catalog":
        """Return the catalog without the images of other classes."""
        if len(kept := set(classes)) == len(self.classes):
            return self
        return replace(
            self,
            classes=[name for name in self.classes if name in kept],
            train=[x for x in self.train if x.class_name in kept],
            test=self.test and [x for x in self.test if x.class_name in kept],
        )

    def without(self, keys: Collection[str]) -> "Catalog":
        """Leave these images out, and with them each class and domain that has no more to train."""
        if not keys:
            return self
        train = [x for x in self.train if x.key not in keys]
        classes, gone = {x.class_name for x in train}, set(self.domains) - {x.domain for x in train}
        test = self.test and [x for x in self.test if x.key not in keys and x.domain not in gone]
        return replace(self, train=train, test=test).only(classes)


def draw_per_class(
    samples: Iterable[Sample], how_many: Callable[[int], int], seed: int, purpose: str
) -> tuple[list[Sample], list[Sample]]:
    """Draw `how_many(size)` images of each class and domain. Return them, and the rest.

    Images are ranked by a hash of their key, so a class's draw depends neither on the other
    classes nor on any library's generator. Both lists keep the given order.
    """
    samples = list(samples)
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.domain, sample.class_name].append(sample.key)
    drawn: set[str] = set()
    for keys in groups.values():
        keys.sort(key=lambda key: derive_seed(seed, purpose, key))
        drawn.update(keys[: how_many(len(keys))])
    return [x for x in samples if x.key in drawn], [x for x in samples if x.key not in drawn]


def hold_out(
    samples: Iterable[Sample], fraction: float, seed: int, purpose: str
) -> tuple[list[Sample], list[Sample]]:
    """Return (held out, rest). A class gives one image or more, but never its last."""
    if not fraction:
        return [], list(samples)
    return draw_per_class(
        samples, lambda size: min(max(round(fraction * size), 1), size - 1), seed, purpose
    )
