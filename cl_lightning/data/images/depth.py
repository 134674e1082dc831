"""Images of more than 8 bits a channel."""

import numpy as np
from PIL import Image

#: A picture is flat if it spans fewer of the 256 levels, or if more than this share is clipped.
_LEVELS, _CLIPPED = 32, 0.01


def comes_out_flat(image: Image.Image) -> bool:
    """Tell whether a deep image's picture would be lost in 8 bits. Ask before it is loaded."""
    # Pillow keeps only the upper byte of 16-bit colour, so only the file's layout shows its depth.
    layouts = (str(tile.args) for tile in getattr(image, "tile", ()))
    if not (_is_wide(image) or any("RGB;16" in x for x in layouts)):
        return False
    levels = _levels(image)
    return bool(0 < np.ptp(levels) < _LEVELS or ((levels < -1) | (levels > 256)).mean() > _CLIPPED)


def in_eight_bits(image: Image.Image, stretch: bool) -> Image.Image:
    """Scale a deep image. `stretch` makes its darkest value black, and its brightest white."""
    if not (stretch or _is_wide(image)):
        return image
    levels = _levels(image)
    if stretch and (span := np.ptp(levels)):
        levels = (levels - levels.min()) * (255 / span)
    return Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))


def _is_wide(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _levels(image: Image.Image) -> np.ndarray:
    """Return values on the scale from 0 to 255. A float's white is 1 if none is far above that."""
    values = np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)
    if image.mode == "F":
        return values * 255 if values.max() <= 2 else values
    return values / 257 if _is_wide(image) else values
