"""Position tables for images with few patches."""

from typing import Any

import torch
from timm.layers import resample_abs_pos_embed_nhwc
from torch import Tensor


def central_positions(vit: Any, side: int, span: float) -> Tensor:
    """Return a ViT's position table for `side`² patches, from the middle `span` of its own.

    Squeezing the whole table onto a few patches puts neighbours far apart, and averages away the
    detail by which attention finds them.
    """
    full_side = vit.patch_embed.grid_size[0]
    prefix, table = vit.pos_embed.tensor_split([-(full_side**2)], dim=1)
    margin = min(round(full_side * (1 - span) / 2), (full_side - 1) // 2)
    inner = slice(margin, full_side - margin)
    middle = table.unflatten(1, (full_side, full_side))[:, inner, inner]
    resampled = resample_abs_pos_embed_nhwc(middle, [side, side])
    return torch.cat([prefix, resampled.flatten(1, 2)], dim=1)
