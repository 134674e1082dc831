"""From a picture to a square tensor in [0, 1]. The backbone normalises."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import InterpolationMode, v2

from cl_lightning.core.errors import check_choice, check_range

Transform = Callable[[Image.Image], Tensor]
Interpolation = Literal["bilinear", "bicubic"]


@dataclass(frozen=True)
class Augmentation:
    """Random changes to training images, in this order. All are off by default.

    Args:
        min_crop_area: Take a random resized crop of at least this share of the area, with an
            aspect ratio from 3/4 to 4/3. If null, resize as for evaluation.
        crop_interpolation: How that crop is resized.
        flip: The probability of a horizontal flip.
        color_jitter: The probability of changing brightness, contrast, saturation and hue.
        jitter_strength: The largest change of brightness, contrast, saturation and hue.
        grayscale: The probability of dropping the colours.
    """

    min_crop_area: float | None = None
    crop_interpolation: Interpolation = "bilinear"
    flip: float = 0.0
    color_jitter: float = 0.0
    jitter_strength: tuple[float, float, float, float] = (0.4, 0.4, 0.4, 0.1)
    grayscale: float = 0.0

    def __post_init__(self) -> None:
        check_range("augmentation.min_crop_area", self.min_crop_area, above=0, at_most=1)
        check_choice("augmentation.crop_interpolation", self.crop_interpolation, Interpolation)
        for name in ("flip", "color_jitter", "grayscale"):
            check_range(f"augmentation.{name}", getattr(self, name), at_least=0, at_most=1)
        for strength, limit in zip(self.jitter_strength, (None, None, None, 0.5), strict=True):
            check_range("augmentation.jitter_strength", strength, at_least=0, at_most=limit)


def evaluation_transform(size: int, crop_fraction: float) -> Transform:
    """Resize the short side to `size / crop_fraction` (bicubic), and crop the centre."""
    return training_transform(size, crop_fraction, Augmentation())


def training_transform(size: int, crop_fraction: float, augmentation: Augmentation) -> Transform:
    """Build a transform that draws from torch's global generator."""
    if augmentation.min_crop_area is None:
        short_side = round(size / crop_fraction)
        steps = [v2.Resize(short_side, InterpolationMode.BICUBIC), v2.CenterCrop(size)]
    else:
        mode = InterpolationMode(augmentation.crop_interpolation)
        steps = [v2.RandomResizedCrop(size, (augmentation.min_crop_area, 1), interpolation=mode)]
    if augmentation.flip:
        steps.append(v2.RandomHorizontalFlip(augmentation.flip))
    if augmentation.color_jitter:
        jitter = v2.ColorJitter(*augmentation.jitter_strength)
        steps.append(v2.RandomApply([jitter], augmentation.color_jitter))
    if augmentation.grayscale:
        steps.append(v2.RandomGrayscale(augmentation.grayscale))
    return v2.Compose([*steps, v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True)])
