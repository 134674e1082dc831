"""Finding the image files below a folder. Paths stay text: `Path` objects cost more."""

import os
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from cl_lightning.core.text import composed

#: The first line is read. The second is listed too, so that those files are reported, not lost.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm"),
    *(".heic", ".heif", ".avif", ".jxl", ".jp2"),
)


def image_files(folder: Path) -> Iterator[Path]:
    """Yield the images below a folder in a fixed order."""
    return map(Path, walk(folder))


def walk(
    folder: str | Path,
    run_length: int | None = None,
    on_error: Callable[[OSError], None] | None = None,
    above: frozenset[str] = frozenset(),
) -> Iterator[str]:
    """Yield the images below a folder in alphabetical order, following links but not their loops.

    Args:
        folder: Where to start.
        run_length: Sort only so many entries of a folder at a time, which bounds the memory.
        on_error: Is told of a folder that cannot be listed. Without it, the error is raised.
        above: The folders that led here.
    """
    if (real := os.path.realpath(folder)) in above:
        return
    try:
        found = entries(folder)
        while run := sorted(islice(found, run_length), key=_name):
            for entry in run:
                if entry.is_dir():
                    yield from walk(entry.path, run_length, on_error, above | {real})
                elif is_image(entry):
                    yield entry.path
    except OSError as error:
        if on_error is None:
            raise
        on_error(error)


def entries(folder: str | Path) -> Iterator[os.DirEntry[str]]:
    """Yield a folder's entries in no order, without hidden ones and what archivers leave."""
    with os.scandir(folder) as found:
        yield from (x for x in found if not x.name.startswith((".", "__MACOSX", "__pycache__")))


def subfolders(folder: Path) -> list[Path]:
    """Return the folders in a folder, in alphabetical order."""
    return [Path(x) for x in sorted((x for x in entries(folder) if x.is_dir()), key=_name)]


def is_image(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower().endswith(IMAGE_SUFFIXES) and not entry.is_dir()


def _name(entry: os.DirEntry[str]) -> str:
    return composed(entry.name)


def folder_in(root: Path, name: str) -> Path:
    """Return a data set's folder, where `root` is that folder or its parent."""
    return root / name if (root / name).is_dir() else root
