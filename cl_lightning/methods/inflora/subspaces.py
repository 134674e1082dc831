"""InfLoRA's subspaces of a layer's inputs."""

import torch
from torch import Tensor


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
