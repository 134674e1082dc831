"""Carries a readout's old classes along when the features under it change."""

from functools import partial

import torch
from torch import Tensor, nn

from cl_lightning.core.boundary import Boundary
from cl_lightning.readouts.base import Readout


def drift_map(before: Tensor, after: Tensor, ridge: float) -> Tensor:
    """Return W = argmin ‖X W − Y‖² + λ ‖W − I‖², [D, D], for the same images' X and Y, [n, D].

    λ is `ridge` times the mean ‖x‖², so the features' scale does not matter.
    """
    x, y = before.double(), after.double()
    identity = torch.eye(x.shape[1], dtype=x.dtype, device=x.device)
    strength = ridge * x.square().sum(1).mean().clamp(min=1e-30)
    return identity + torch.linalg.solve(x.T @ x + strength * identity, x.T @ (y - x))


class Drift(nn.Module):
    """Measures, on a task's own images, how that task changed the features.

    Args:
        ridge: The pull of the map towards the identity, counted in images.
    """

    #: The features from before the present task, [n, D]. It is empty between tasks.
    before: Tensor

    def __init__(self, ridge: float) -> None:
        super().__init__()
        self.ridge = ridge
        self.register_buffer("before", torch.zeros(0, 0))

    def begin_task(self, width: int) -> None:
        """Make room. Call this from `add_task`."""
        self.before = self.before.new_zeros(0, width)

    def remember(self, features: Tensor) -> None:
        """Keep the features of the task's training images, from before it trains."""
        self.before = features.to(self.before)

    def carry(self, readout: Readout, boundary: Boundary, features: Tensor) -> None:
        """Move a readout to the new `features` of those images, ahead of its fit on them."""
        if len(self.before):
            fit_map = partial(drift_map, after=features, ridge=self.ridge)
            [matrix] = boundary.map(fit_map, [self.before.cpu()], "drift")
            readout.move(matrix)
            self.begin_task(features.shape[1])
