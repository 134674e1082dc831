"""Evaluation images that stay in memory, or a stream would decode them after each task."""

from collections.abc import Hashable, Iterable, Iterator, Sequence

from cl_lightning.data.loading import LocalBatch
from cl_lightning.data.streams.cutting import Labelled


class DecodedSets:
    """This rank's batches of whole evaluation sets, as the loader's workers gave them.

    Args:
        max_bytes: A set that would take the total beyond this is read from its files each time.
    """

    def __init__(self, max_bytes: int = 0) -> None:
        self._free_bytes = max_bytes
        self._batches: dict[Hashable, list[LocalBatch]] = {}

    def get(self, images: Sequence[Labelled]) -> list[LocalBatch] | None:
        return self._batches.get(_key(images))

    def adding(
        self, images: Sequence[Labelled], batches: Iterable[LocalBatch]
    ) -> Iterator[LocalBatch]:
        """Yield a set's batches, and hold on to them if they all fit."""
        copies, size = [], 0
        for batch in batches:
            size += batch.pixel_bytes
            if size <= self._free_bytes:
                copies.append(batch.clone())
            yield batch
        if size <= self._free_bytes:
            self._batches[_key(images)] = copies
            self._free_bytes -= size


def _key(images: Sequence[Labelled]) -> Hashable:
    # Two sources can have an image of the same name, so the content counts too.
    return tuple((sample.key, sample.content, label) for sample, label in images)
