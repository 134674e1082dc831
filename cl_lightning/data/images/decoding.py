"""Decoding images as a person sees them, and finding those that cannot be decoded."""

import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from cl_lightning.core.errors import RunError, UserError, first_line

MAX_PIXELS = 100_000_000

# Pillow can also hand files to other programs, such as Ghostscript; those formats stay out.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")


#: A file, a PIL image, or uint8 pixels [H, W] or [H, W, channels].
ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray


class UnreadableImage(RunError):
    """A file cannot be decoded."""

    def __init__(self, file: str, reason: str) -> None:
        super().__init__(file, reason)
        self.file, self.reason = file, reason

    def __str__(self) -> str:
        return f"The image {self.file} cannot be read: {self.reason}."


def read_image(source: ImageLike, least_side: int | None = None) -> Image.Image:
    """Return an upright RGB picture. 16 bits are scaled to 8, and transparency goes on white.

    With `least_side`, a JPEG comes at a half, a quarter or an eighth of its size if both sides are
    then still that long. All of its bytes are read, at a fraction of the cost.
    """
    if isinstance(source, Image.Image):
        return _as_seen(source)
    if not isinstance(source, str | os.PathLike):
        return _as_seen(_from_pixels(source))
    try:
        with Image.open(source, formats=_FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if least_side:
                file.draft("RGB", (least_side, least_side))
            return _as_seen(file)
    except Exception as error:  # Pillow's decoders raise many types.
        raise UnreadableImage(os.fspath(source), _reason(error)) from error


def find_faults(paths: Sequence[str | Path]) -> Iterator[str | None]:
    """Decode each file, and yield what is wrong with it, or None."""

    def fault(path: str | Path) -> str | None:
        try:
            read_image(path, least_side=1)
        except UnreadableImage as error:
            return error.reason
        return None

    with (
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        ThreadPoolExecutor() as pool,
    ):
        # In chunks, so that a future for each image of a large data set is never held at once.
        for start in range(0, len(paths), 1024):
            yield from pool.map(fault, paths[start : start + 1024])


def _from_pixels(pixels: np.ndarray) -> Image.Image:
    kind, shape = getattr(pixels, "dtype", type(pixels).__name__), getattr(pixels, "shape", ())
    if str(kind) != "uint8" or len(shape) < 2 or 0 in shape or shape[2:] not in ((), (3,), (4,)):
        raise UserError(
            "An image must be a file, a PIL image, or a NumPy array of uint8 [H, W] or [H, W, 3], "
            f"not {kind}{list(shape) or ''}."
        )
    return Image.fromarray(pixels)


def _as_seen(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _reason(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"more than {MAX_PIXELS:,} pixels"
    if isinstance(error, UnidentifiedImageError):
        return f"empty, damaged, or not one of {', '.join(_FORMATS)}"
    return getattr(error, "strerror", None) or first_line(error)
