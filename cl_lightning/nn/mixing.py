"""Mixup and cutmix, by timm."""

import torch
import torch.nn.functional as F
from timm.data import Mixup
from torch import Tensor


def mix(
    images: Tensor, labels: Tensor, classes: int, mixup_alpha: float, cutmix_alpha: float
) -> tuple[Tensor, Tensor]:
    """Mix a batch with its own reverse. Return the images and their soft targets, [N, classes].

    If both alphas are above 0, each batch takes one of the two at equal chance.
    """
    if not (mixup_alpha or cutmix_alpha):
        return images, F.one_hot(labels, classes).float()
    mixup = Mixup(mixup_alpha, cutmix_alpha, mode="batch", label_smoothing=0, num_classes=classes)
    # timm mixes in place, and only batches of an even size.
    count = len(images)
    rows = torch.arange(count + count % 2, device=labels.device).clamp(max=count - 1)
    mixed, targets = mixup(images[rows], labels[rows])
    return mixed[:count], targets[:count]
