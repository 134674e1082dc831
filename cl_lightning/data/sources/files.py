"""Finding the image files below a folder. Paths stay text: `Path` objects cost more."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from cl_lightning.core.errors import UserError
from cl_lightning.core.text import composed
from cl_lightning.data.images.decoding import starts_as_image
from cl_lightning.data.sources.output_folders import holds_output, output_pictures

#: Such a file counts as an image unopened, so that it is reported if it cannot be read.
IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm",
    ".heic", ".heif", ".avif", ".jxl", ".jp2",
)  # fmt: skip
_RAW = (".arw", ".cr2", ".dng", ".nef", ".nrw", ".orf", ".pef", ".rw2", ".srw", ".thm")
#: The most folders that may lie inside each other.
MAX_DEPTH = 64

#: What operating systems, archivers, file servers and photo managers leave among the photos.
_CLUTTER = re.compile(
    r"(\.|__MACOSX|__pycache__).*|(eh)?thumbs\.db|desktop\.ini|icon\r"
    r"|(readme|licen[cs]e)(\.(md|rst|txt|html?|pdf))+"
    r"|@(eadir|__thumb|tmp|recycle|recently-snapshot|sharebin|synoeastream)|#(recycle|snapshot)"
    r"|\$recycle\.bin|system volume information|lost\+found"
    r"|_+thumb(nail)?s|_vti_cnf|.*\.lrdata|captureone",
    re.IGNORECASE | re.DOTALL,
)


def image_files(folder: Path) -> Iterator[Path]:
    """Yield the images below a folder in a fixed order."""
    return map(Path, walk(folder))


def walk(
    folder: str | Path,
    run_length: int | None = None,
    on_error: Callable[[OSError], None] | None = None,
    on_other: Callable[[str], None] = lambda _: None,
    above: frozenset[str] = frozenset(),
) -> Iterator[str]:
    """Yield the images below a folder in alphabetical order, following links but not their loops.

    Args:
        folder: Where to start.
        run_length: Sort only so many entries of a folder at a time, which bounds the memory.
        on_error: Is told of a folder that cannot be listed. Without it, the error is raised.
        on_other: Is told of each file that is neither an image nor clutter.
        above: The folders that led here.
    """
    real = os.path.realpath(folder)
    if real in above:
        return
    if len(above) > MAX_DEPTH:
        raise UserError(
            f"More than {MAX_DEPTH} folders lie inside each other in {min(above, key=len)}."
        )
    try:
        for entry in _sorted_in_runs(entries(folder), run_length):
            if entry.is_dir():
                yield from walk(entry.path, run_length, on_error, on_other, above | {real})
            elif is_image(entry):
                yield entry.path
            else:
                on_other(entry.path)
    except OSError as error:
        if on_error is None:
            raise
        on_error(error)


def _sorted_in_runs(
    found: Iterator[os.DirEntry[str]], run_length: int | None
) -> Iterator[os.DirEntry[str]]:
    while run := list(islice(found, run_length)):
        yield from sorted(run, key=_name)


def entries(folder: str | Path) -> Iterator[os.DirEntry[str]]:
    """Yield a folder's entries in no order, without hidden ones, clutter and our own pictures."""
    pictures = output_pictures(folder)
    with os.scandir(folder) as found:
        for entry in found:
            is_output = pictures and pictures.fullmatch(entry.name)
            if not (is_output or _CLUTTER.fullmatch(entry.name)):
                yield entry


def subfolders(folder: Path) -> list[Path]:
    """Return the folders in a folder, in alphabetical order, but for those of our own output."""
    found = sorted((entry for entry in entries(folder) if entry.is_dir()), key=_name)
    return [Path(entry) for entry in found if not _is_only_output(entry.path)]


def _is_only_output(folder: str) -> bool:
    first_image = next(walk(folder, run_length=1, on_error=lambda _: None), None)
    return first_image is None and holds_output(folder)


def is_image(entry: os.DirEntry[str]) -> bool:
    if entry.name.lower().endswith(IMAGE_SUFFIXES):
        return not entry.is_dir()
    # A camera's raw file starts as a TIFF, of which only a small preview would be read.
    return entry.is_file() and not entry.name.lower().endswith(_RAW) and starts_as_image(entry.path)


def _name(entry: os.DirEntry[str]) -> str:
    return composed(entry.name)


def folder_in(root: Path, name: str) -> Path:
    """Return a data set's folder, where `root` is that folder or its parent."""
    return root / name if (root / name).is_dir() else root
