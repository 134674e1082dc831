"""Decoding images as a person sees them, and finding those that cannot be decoded."""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from cl_lightning.core.errors import RunError, first_line

MAX_PIXELS = 100_000_000

# Pillow can also hand files to other programs, such as Ghostscript; those formats stay out.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")


def read_image(source: Path | np.ndarray) -> Image.Image:
    """Return an upright RGB picture. 16 bits are scaled to 8, and transparency goes on white."""
    if isinstance(source, np.ndarray):
        return Image.fromarray(source).convert("RGB")
    try:
        return _decode(source, thumbnail=False)
    except Exception as error:  # Pillow's decoders raise many types.
        raise RunError(f"The image {source} can no longer be read: {_reason(error)}.") from error


def find_faults(paths: Sequence[Path]) -> Iterator[str | None]:
    """Decode each file, and yield what is wrong with it, or None."""

    def fault(path: Path) -> str | None:
        try:
            _decode(path, thumbnail=True)
        except Exception as error:
            return _reason(error)
        return None

    with (
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        ThreadPoolExecutor() as pool,
    ):
        # In chunks, so that a future for each image of a large data set is never held at once.
        for start in range(0, len(paths), 1024):
            yield from pool.map(fault, paths[start : start + 1024])


def _decode(path: Path, thumbnail: bool) -> Image.Image:
    with Image.open(path, formats=_FORMATS) as file:
        if file.width * file.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if thumbnail:
            # A JPEG still has all of its bytes read, at a fraction of the cost.
            file.draft("RGB", (1, 1))
        image = ImageOps.exif_transpose(file)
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
