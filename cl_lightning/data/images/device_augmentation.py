"""Augmentation on the accelerator: loaders draw each image's changes, and send it as uint8."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2 import functional as TF

from cl_lightning.data.images.transforms import Augmentation, Interpolation, trim

_BRIGHTNESS, _CONTRAST, _SATURATION, _HUE = range(4)


class Drawn(NamedTuple):
    """Images with the changes that were drawn for them. One image's have no batch axis.

    Attributes:
        pixels: uint8 [N, 3, H, W], padded at the bottom and on the right.
        spans: For the rows and the columns, the image's length, and the start and the length of
            the part that is resized, [N, 2, 3].
        flip: [N].
        blends: The factors for brightness, contrast and saturation, of which at most one is not 1,
            in each of three steps before the change of hue and three after it, [N, 6, 3].
        hue: The turn of the hue, in whole circles, [N].
        grey: [N].
    """

    pixels: Tensor
    spans: Tensor
    flip: Tensor
    blends: Tensor
    hue: Tensor
    grey: Tensor


def can_run_on_device(augmentation: Augmentation) -> bool:
    """RandAugment, erasing and shifts work on one image at a time."""
    return not (augmentation.rand_augment or augmentation.erasing or augmentation.shift)


def change_colours(images: Tensor, blends: Tensor, hue: Tensor) -> Tensor:
    """Make the changes of colour that `Drawn` describes, to images [N, 3, S, S]."""
    for step, factors in enumerate(blends.unbind(1)):
        images = blend(turn_hue(images, hue) if step == 3 else images, factors)
    return images


@dataclass(frozen=True)
class DeviceTransform:
    """`make_transform` in two halves: `draw` and `collate` in a loader, and `apply` on a device."""

    size: int
    crop_fraction: float
    augmentation: Augmentation
    interpolation: Interpolation

    @property
    def _filter(self) -> Interpolation:
        cropping = self.augmentation.min_crop_area is not None
        return self.augmentation.crop_interpolation if cropping else self.interpolation

    def draw(self, image: Image.Image) -> Drawn:
        """Draw one image's changes from torch's global generator."""
        settings = self.augmentation
        if settings.min_crop_area is None:
            image = trim(image)
            side = min(image.size) * self.size / round(self.size / self.crop_fraction)
            left, top = ((length - side) / 2 for length in image.size)
            width = height = side
        else:
            area, ratio = (settings.min_crop_area, 1), (3 / 4, 4 / 3)
            y, x, height, width = RandomResizedCrop.get_params(image, area, ratio)
            image, left, top = image.crop((x, y, x + width, y + height)), 0, 0
        if max(image.size) > 2 * self.size:
            # One large photo would pad the whole batch to its size.
            box, mode = (left, top, left + width, top + height), self._filter.upper()
            image = image.resize((self.size, self.size), Image.Resampling[mode], box)
            left, top, width, height = 0, 0, self.size, self.size
        flip, jitter, grey = torch.rand(3) < torch.tensor(
            [settings.flip, settings.color_jitter, settings.grayscale]
        )
        blends, hue = _draw_jitter(settings.jitter_strength if jitter else (0, 0, 0, 0))
        spans = torch.tensor([[image.height, top, height], [image.width, left, width]]).float()
        return Drawn(TF.pil_to_tensor(image), spans, flip, blends, hue, grey)

    @staticmethod
    def collate(images: Sequence[Drawn]) -> Drawn:
        pixels, *changes = zip(*images, strict=True)
        height, width = (max(x.shape[axis] for x in pixels) for axis in (1, 2))
        padded = [F.pad(x, (0, width - x.shape[2], 0, height - x.shape[1])) for x in pixels]
        return Drawn(torch.stack(padded), *map(torch.stack, changes))

    def apply(self, batch: Drawn, recolour: Callable[..., Tensor] = change_colours) -> Tensor:
        """Return the changed images, [N, 3, S, S] in [0, 1]. `recolour` may be a compiled form."""
        rows, columns = (
            resampling(batch.spans[:, axis], batch.pixels.shape[2 + axis], self.size, self._filter)
            for axis in (0, 1)
        )
        columns = torch.where(batch.flip[:, None, None], columns.flip(1), columns)
        wide = (batch.pixels / 255 @ columns.mT[:, None]).clamp(0, 1)
        images = (rows[:, None] @ wide).clamp(0, 1)
        if self.augmentation.color_jitter:
            images = recolour(images, batch.blends, batch.hue)
        if self.augmentation.grayscale:
            images = torch.where(batch.grey.view(-1, 1, 1, 1), TF.rgb_to_grayscale(images), images)
        return images


def _draw_jitter(strengths: Sequence[float]) -> tuple[Tensor, Tensor]:
    """Draw the four changes of torchvision's `ColorJitter`, in a random order."""
    blends, order = torch.ones(6, 3), torch.randperm(4).tolist()
    for position, kind in enumerate(order):
        if kind != _HUE:
            step = position if position < order.index(_HUE) else position + 2
            blends[step, kind].uniform_(max(0, 1 - strengths[kind]), 1 + strengths[kind])
    return blends, torch.empty(()).uniform_(-strengths[_HUE], strengths[_HUE])


def resampling(spans: Tensor, padded: int, size: int, interpolation: Interpolation) -> Tensor:
    """Return the matrices [N, size, padded] that resize one axis with Pillow's filters."""
    length, start, extent = spans.T[..., None, None]
    step = extent / size
    sources, targets = (torch.arange(x, device=spans.device) + 0.5 for x in (padded, size))
    d = ((sources - start - targets[:, None] * step) / step.clamp(min=1)).abs()
    if interpolation == "bilinear":
        weights = (1 - d).clamp(min=0)
    else:  # Keys' cubic with a = −1/2.
        weights = torch.where(d < 1, (1.5 * d - 2.5) * d * d + 1, (1 - d) * (2 - d).relu() ** 2 / 2)
    weights = weights * (sources < length)
    return weights / weights.sum(2, keepdim=True)


def blend(images: Tensor, factors: Tensor) -> Tensor:
    """Move each image away from black, its mean grey or its grey copy, by factors [N, 3]."""
    brightness, contrast, saturation = factors.T[..., None, None, None]
    grey = TF.rgb_to_grayscale(images)
    offset = (1 - contrast) * grey.mean((2, 3), keepdim=True) + (1 - saturation) * grey
    return (brightness * contrast * saturation * images + offset).clamp(0, 1)


def turn_hue(images: Tensor, turns: Tensor) -> Tensor:
    """Add turns [N] to each image's hue, which torchvision does only by one turn for all."""
    from kornia.enhance import adjust_hue  # Slow to import, and needed only here.

    return adjust_hue(images, 2 * torch.pi * turns)
