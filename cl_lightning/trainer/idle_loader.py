"""Lets the workers of one pass serve the next. Under spawn, starting them takes seconds."""

from collections.abc import Sequence

from cl_lightning.data.loading import ImageLoader
from cl_lightning.data.streams.cutting import Labelled


class IdleLoader:
    """Holds the loader of the latest unaugmented pass, unless a pass is using it."""

    def __init__(self) -> None:
        self._loader: ImageLoader | None = None

    def take(self, images: Sequence[Labelled]) -> tuple[ImageLoader, list[int]] | None:
        """Return the loader and each image's index in it, or None if it lacks one of them."""
        loader = self._loader
        if loader is None:
            return None
        index_of = {
            (id(sample), label): index for index, (sample, label) in enumerate(loader.images)
        }
        keys = [(id(sample), label) for sample, label in images]
        if not all(key in index_of for key in keys):
            return None
        self._loader = None
        return loader, [index_of[key] for key in keys]

    def put(self, loader: ImageLoader) -> None:
        self.close()
        self._loader = loader

    def close(self) -> None:
        """End the workers."""
        if self._loader is not None:
            self._loader.close()
            self._loader = None
