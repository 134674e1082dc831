"""InfLoRA's subspaces of a layer's inputs, and the low-rank update that lives in them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.backbone.attachment import Attachment, LinearName
from cl_lightning.backbone.linear import linear


def free_directions(moments: Tensor, used: Tensor, rank: int) -> Tensor:
    """Return B_t, [r, D]: the strongest directions of new inputs that old tasks have not used.

    `moments` is Σ x xᵀ of the new inputs, and `used` the projector onto the old ones, both [D, D].
    """
    directions = torch.linalg.svd(moments - used @ moments).U[:, :rank]
    # If fewer than r directions are free, the others vanish here.
    rows = (directions - used @ directions).T
    return rows * rows.gather(1, rows.abs().argmax(1, keepdim=True)).sign()


def enlarged(moments: Tensor, used: Tensor, threshold: float) -> Tensor:
    """Add the fewest directions to a projector so that it holds this share of ‖moments‖²."""
    u, s, _ = torch.linalg.svd(moments - used @ moments)
    # left[k] is what lies outside the projector once k directions have been added.
    left = s.square().flip(0).cumsum(0).flip(0)
    new = u[:, left > (1 - threshold) * moments.square().sum()]
    return used + new @ new.T


@dataclass(frozen=True)
class KeyValueUpdate(Attachment):
    """Adds ΔW + A B to the weights of the keys and values in `blocks`.

    Attributes:
        merged: ΔW, the updates of finished tasks, [B, 2D, D].
        up, down: The present task's A [B, 2D, r] and B [B, r, D].
        moments: If given, Σ x xᵀ of each block's inputs is added to it, [B, D, D].
    """

    blocks: Sequence[int]
    merged: Tensor
    up: Tensor
    down: Tensor
    moments: Tensor | None = None

    def linear(self, block: int, name: LinearName, layer: nn.Linear, inputs: Tensor) -> Tensor:
        if name != "qkv" or block not in self.blocks:
            return layer(inputs)
        index, width = self.blocks.index(block), inputs.shape[-1]
        if self.moments is not None:
            columns = inputs.flatten(0, 1).T
            self.moments[index] += linear(columns, columns)
        weight = layer.weight + F.pad(self.merged[index], (0, 0, width, 0))
        update = inputs @ self.down[index].T @ self.up[index].T
        return linear(inputs, weight, layer.bias) + F.pad(update, (width, 0))
