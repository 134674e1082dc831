"""How a run turns a file into the picture that its transform gets."""

from dataclasses import dataclass
from typing import Literal

from PIL import Image

from cl_lightning.data.images.decoding import ImageLike, read_image
from cl_lightning.data.images.transforms import Interpolation

Framing = Literal["crop", "pad", "squash"]
_GREY = (128, 128, 128)


@dataclass(frozen=True)
class Reading:
    """Decodes an image. Unless `framing` is "crop", it makes all of it a square of this `side`.

    `least_side` and `stretch` are those of `read_image`.
    """

    least_side: int | None = None
    stretch: bool = False
    framing: Framing = "crop"
    side: int = 0
    interpolation: Interpolation = "bicubic"

    def __call__(self, source: ImageLike) -> Image.Image:
        image = read_image(source, self.least_side, self.stretch)
        side, resampling = self.side, Image.Resampling[self.interpolation.upper()]
        if self.framing == "squash":
            return image.resize((side, side), resampling)
        if self.framing == "pad":
            width, height = (max(round(side * x / max(image.size)), 1) for x in image.size)
            small, image = (
                image.resize((width, height), resampling),
                Image.new("RGB", (side, side), _GREY),
            )
            image.paste(small, ((side - width) // 2, (side - height) // 2))
        return image
