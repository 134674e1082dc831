"""Many low-rank updates of the backbone's weights, kept as one of a fixed rank."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.core.boundary import Boundary
from cl_lightning.nn.attachments.block_modules import Tensors
from cl_lightning.nn.attachments.low_rank import LowRank


def truncated(down: Tensor, up: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Return the factors of the nearest product of this rank, for [B, in, k] and [B, k, out]."""
    # With down = Q₁ R₁ and upᵀ = Q₂ R₂, only the small R₁ R₂ᵀ needs an SVD.
    down_q, down_r = torch.linalg.qr(down.double())
    up_q, up_r = torch.linalg.qr(up.double().mT)
    u, singular_values, vh = torch.linalg.svd(down_r @ up_r.mT, full_matrices=False)
    left = down_q @ u[..., :rank]
    right = up_q @ vh[:, :rank].mT
    # Either sign of a direction would do. This choice does not turn on rounding.
    scales = singular_values[:, None, :rank].sqrt() * left.pow(3).sum(1, keepdim=True).sign()
    padding = (0, rank - left.shape[2])
    return F.pad(left * scales, padding).float(), F.pad(right * scales, padding).float().mT


class MergedUpdate(nn.Module):
    """ΔW = A B for each target of a `LowRank`. Only the factors are stored.

    Args:
        kind: The updates that will be added. Their targets are whole layers.
        like: The tensors of one of them.
        rank: What the sum is cut to, by its singular values.
    """

    def __init__(self, kind: LowRank, like: Mapping[str, Tensor], rank: int) -> None:
        super().__init__()
        self.targets = kind.targets
        self.rank = rank
        for target in self.targets:
            blocks, inputs, _ = like[f"a_{target}"].shape
            outputs = like[f"b_{target}"].shape[2]
            self.register_buffer(f"a_{target}", torch.zeros(blocks, inputs, rank))
            self.register_buffer(f"b_{target}", torch.zeros(blocks, rank, outputs))
        self._multiply()
        self.register_load_state_dict_post_hook(MergedUpdate._multiply)

    def tensors(self) -> Tensors:
        """Return ΔW, under the names by which `LowRank` adds it to the weights."""
        return {f"merged_{target}": self.get_buffer(f"merged_{target}") for target in self.targets}

    def add(self, update: Mapping[str, Tensor], boundary: Boundary) -> None:
        """Add an update, on one rank for all."""
        self._combine(1, update, 1, boundary)

    def follow(self, other: "MergedUpdate", share: float, boundary: Boundary) -> None:
        """Go this share of the way to another's ΔW."""
        self._combine(1 - share, other.state_dict(), share, boundary)

    def _combine(
        self, kept: float, update: Mapping[str, Tensor], added: float, boundary: Boundary
    ) -> None:
        """Set ΔW ← kept · ΔW + added · update, cut to the rank."""

        def merge(target: str) -> Tensors:
            a, b = f"a_{target}", f"b_{target}"
            down = torch.cat([self.get_buffer(a), update[a]], dim=2).cpu()
            up = torch.cat([kept * self.get_buffer(b), added * update[b]], dim=1).cpu()
            down, up = truncated(down, up, self.rank)
            return {a: down, b: up}

        state: Tensors = {}
        for factors in boundary.map(merge, self.targets, "merging"):
            state |= factors
        self.load_state_dict(state)

    def _multiply(self, *_: Any) -> None:
        # ΔW is added to a weight once for each batch. The two factors would cost for each token.
        for target in self.targets:
            product = self.get_buffer(f"b_{target}").mT @ self.get_buffer(f"a_{target}").mT
            self.register_buffer(f"merged_{target}", product, persistent=False)
