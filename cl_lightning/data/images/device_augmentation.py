"""Augmentation on the accelerator: loaders draw each image's changes, and send it as uint8."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2 import functional as TF

from cl_lightning.data.images.transforms import Augmentation, Interpolation, trim

_BRIGHTNESS, _CONTRAST, _SATURATION, _HUE = range(4)
_CROP_ATTEMPTS, _MAX_CROP_RATIO = 10, 4 / 3


class DrawnImage(NamedTuple):
    """One image of a `Drawn`, in plain numbers. Its pixels are [H, W, 3]."""

    pixels: np.ndarray
    spans: list[list[float]]
    flip: bool
    blends: list[list[float]]
    hue: float
    grey: bool


class Drawn(NamedTuple):
    """Images with the changes that were drawn for them.

    Attributes:
        pixels: uint8 [N, 3, P, P], padded at the bottom and on the right.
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
    """RandAugment, AutoAugment, erasing and shifts work on one image at a time."""
    policy = augmentation.rand_augment or augmentation.auto_augment
    return not (policy or augmentation.erasing or augmentation.shift)


def change_colours(images: Tensor, blends: Tensor, hue: Tensor) -> Tensor:
    """Make the changes of colour that `Drawn` describes, to images [N, 3, S, S]."""
    # Each step moves an image away from black, from its mean grey or from its grey copy.
    brightness, contrast, saturation = blends[..., None, None, None].movedim(0, 2).unbind(1)
    steps = zip(brightness * contrast * saturation, 1 - contrast, 1 - saturation, strict=True)
    for step, (of_image, of_mean, of_grey) in enumerate(steps):
        if step == 3:
            images = turn_hue(images, hue)
        grey = TF.rgb_to_grayscale(images)
        offset = torch.addcmul(of_mean * grey.mean((2, 3), keepdim=True), of_grey, grey)
        images = torch.addcmul(offset, of_image, images).clamp(0, 1)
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

    def draw(self, image: Image.Image) -> DrawnImage:
        """Draw one image's changes from Python's global generator.

        This is most of a loader's work, and plain numbers are quicker than small tensors.
        """
        settings = self.augmentation
        if settings.min_crop_area is None:
            image = trim(image)
            side = min(image.size) * self.size / round(self.size / self.crop_fraction)
            left, top = (image.width - side) / 2, (image.height - side) / 2
            width = height = side
        else:
            image = image.crop(_draw_crop(*image.size, settings.min_crop_area))
            left, top, width, height = 0, 0, image.width, image.height
        if max(image.size) > 2 * self.size:
            # One large photo would pad the whole batch to its size.
            box, mode = (left, top, left + width, top + height), self._filter.upper()
            image = image.resize((self.size, self.size), Image.Resampling[mode], box)
            left, top, width, height = 0, 0, self.size, self.size
        is_jittered = random.random() < settings.color_jitter
        blends, hue = _draw_jitter(settings.jitter_strength if is_jittered else (0, 0, 0, 0))
        return DrawnImage(
            pixels=np.asarray(image),
            spans=[[image.height, top, height], [image.width, left, width]],
            flip=random.random() < settings.flip,
            blends=blends,
            hue=hue,
            grey=random.random() < settings.grayscale,
        )

    @staticmethod
    def collate(images: Sequence[DrawnImage]) -> Drawn:
        side = max(max(image.pixels.shape[:2]) for image in images)
        pixels = np.zeros((len(images), 3, side, side), np.uint8)
        for padded, image in zip(pixels, images, strict=True):
            rows, columns, _ = image.pixels.shape
            padded[:, :rows, :columns] = image.pixels.transpose(2, 0, 1)
        return Drawn(
            pixels=torch.from_numpy(pixels),
            spans=torch.tensor([image.spans for image in images], dtype=torch.float32),
            flip=torch.tensor([image.flip for image in images]),
            blends=torch.tensor([image.blends for image in images]),
            hue=torch.tensor([image.hue for image in images]),
            grey=torch.tensor([image.grey for image in images]),
        )

    def apply(self, batch: Drawn, recolour: Callable[..., Tensor] = change_colours) -> Tensor:
        """Return the changed images, [N, 3, S, S] in [0, 1]. `recolour` may be a compiled form."""
        rows, columns = resampling(
            batch.spans, batch.pixels.shape[2], self.size, self._filter
        ).unbind(1)
        columns = torch.where(batch.flip[:, None, None], columns.flip(1), columns)
        wide = (batch.pixels / 255 @ columns.mT[:, None]).clamp(0, 1)
        images = (rows[:, None] @ wide).clamp(0, 1)
        if self.augmentation.color_jitter:
            images = recolour(images, batch.blends, batch.hue)
        if self.augmentation.grayscale:
            images = torch.where(batch.grey.view(-1, 1, 1, 1), TF.rgb_to_grayscale(images), images)
        return images


def _draw_crop(width: int, height: int, min_area: float) -> tuple[int, int, int, int]:
    """Draw a box (left, top, right, bottom), distributed as torchvision's `RandomResizedCrop`."""
    for _ in range(_CROP_ATTEMPTS):
        area = width * height * random.uniform(min_area, 1)
        aspect_ratio = _MAX_CROP_RATIO ** random.uniform(-1, 1)
        columns = round(math.sqrt(area * aspect_ratio))
        rows = round(math.sqrt(area / aspect_ratio))
        if 0 < columns <= width and 0 < rows <= height:
            left, top = random.randint(0, width - columns), random.randint(0, height - rows)
            return left, top, left + columns, top + rows
    # None has fitted, so take the largest allowed box from the centre.
    columns = min(width, round(height * _MAX_CROP_RATIO))
    rows = min(height, round(width * _MAX_CROP_RATIO))
    left, top = (width - columns) // 2, (height - rows) // 2
    return left, top, left + columns, top + rows


def _draw_jitter(strengths: Sequence[float]) -> tuple[list[list[float]], float]:
    """Draw the four changes of torchvision's `ColorJitter`, in a random order."""
    blends = [[1.0, 1.0, 1.0] for _ in range(6)]
    order = random.sample(range(4), 4)
    for position, kind in enumerate(order):
        if kind != _HUE:
            step = position if position < order.index(_HUE) else position + 2
            blends[step][kind] = random.uniform(max(0, 1 - strengths[kind]), 1 + strengths[kind])
    return blends, random.uniform(-strengths[_HUE], strengths[_HUE])


def resampling(spans: Tensor, padded: int, size: int, interpolation: Interpolation) -> Tensor:
    """Return the matrices [N, 2, size, padded] that resize each axis with Pillow's filters."""
    length, start, extent = spans[..., None, None].unbind(2)
    step = extent / size
    sources = torch.arange(0.5, padded, device=spans.device)
    targets = torch.arange(0.5, size, device=spans.device)
    d = ((sources - start - targets[:, None] * step) / step.clamp(min=1)).abs()
    if interpolation == "bilinear":
        weights = (1 - d).clamp(min=0)
    else:  # Keys' cubic with a = −1/2.
        weights = torch.where(d < 1, (1.5 * d - 2.5) * d * d + 1, (1 - d) * (2 - d).relu() ** 2 / 2)
    weights = weights * (sources < length)
    return weights / weights.sum(3, keepdim=True)


def turn_hue(images: Tensor, turns: Tensor) -> Tensor:
    """Add turns [N] to each image's hue, which torchvision does only by one turn for all."""
    red, green, blue = images.split(1, dim=1)
    value = images.amax(1, keepdim=True)
    chroma = value - images.amin(1, keepdim=True)
    # The hue in sixths of a circle, times the chroma. Red lies at 0, green at 2 and blue at 4.
    hue = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = torch.where(value == red, green - blue, hue)
    hue = hue / chroma.clamp(min=1e-12) + 6 * turns.view(-1, 1, 1, 1)
    # A channel is at the value within a sixth of its own hue, and at its least from two sixths on.
    own_hues = torch.arange(0, 6, 2, device=images.device).view(3, 1, 1)
    distance = ((hue + 3 - own_hues) % 6 - 3).abs()
    return value - chroma * (distance - 1).clamp(0, 1)
