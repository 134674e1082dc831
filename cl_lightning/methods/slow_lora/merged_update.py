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
    (left, a), (right, b) = torch.linalg.qr(down.double()), torch.linalg.qr(up.double().mT)
    u, s, vh = torch.linalg.svd(a @ b.mT, full_matrices=False)
    left, right = left @ u[..., :rank], right @ vh[:, :rank].mT
    # Either sign of a direction would do. This choice does not turn on rounding.
    scales = s[:, None, :rank].sqrt() * left.pow(3).sum(1, keepdim=True).sign()
    left, right = (F.pad(x * scales, (0, rank - x.shape[2])).float() for x in (left, right))
    return left, right.mT


class MergedUpdate(nn.Module):
    """ΔW = A B for each target of a `LowRank`. Only the factors are stored.

    Args:
        kind: The updates that will be added. Their targets are whole layers.
        like: The tensors of one of them.
        rank: What the sum is cut to, by its singular values.
    """

    def __init__(self, kind: LowRank, like: Mapping[str, Tensor], rank: int) -> None:
        super().__init__()
        self.targets, self.rank = kind.targets, rank
        for x in self.targets:
            (blocks, inputs, _), outputs = like[f"a_{x}"].shape, like[f"b_{x}"].shape[2]
            self.register_buffer(f"a_{x}", torch.zeros(blocks, inputs, rank))
            self.register_buffer(f"b_{x}", torch.zeros(blocks, rank, outputs))
        self._multiply()
        self.register_load_state_dict_post_hook(MergedUpdate._multiply)

    def tensors(self) -> Tensors:
        """Return ΔW, under the names by which `LowRank` adds it to the weights."""
        return {f"merged_{x}": self.get_buffer(f"merged_{x}") for x in self.targets}

    def add(self, update: Mapping[str, Tensor], boundary: Boundary) -> None:
        """Add an update, on one rank for all."""
        self._combine(1, update, 1, boundary)

    def follow(self, other: "MergedUpdate", share: float, boundary: Boundary) -> None:
        """Go this share of the way to another's ΔW."""
        self._combine(1 - share, other.state_dict(), share, boundary)

    def _combine(
        self, kept: float, update: Mapping[str, Tensor], added: float, boundary: Boundary
    ) -> None:
        def merge(x: str) -> Tensors:
            a, b = f"a_{x}", f"b_{x}"
            down = torch.cat([self.get_buffer(a), update[a]], dim=2).cpu()
            up = torch.cat([kept * self.get_buffer(b), added * update[b]], dim=1).cpu()
            return dict(zip((a, b), truncated(down, up, self.rank), strict=True))

        found = boundary.map(merge, self.targets, "merging")
        self.load_state_dict({name: x for pair in found for name, x in pair.items()})

    def _multiply(self, *_: Any) -> None:
        # ΔW is added to a weight once for each batch. The two factors would cost for each token.
        for x in self.targets:
            product = self.get_buffer(f"b_{x}").mT @ self.get_buffer(f"a_{x}").mT
            self.register_buffer(f"merged_{x}", product, persistent=False)
