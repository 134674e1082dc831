"""Binary masks, stored at one bit a gate."""

import math
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def pack(gates: Tensor) -> Tensor:
    """Pack booleans [n] into bytes [⌈n / 8⌉], the first gate in the lowest bit."""
    bits = F.pad(gates.to(torch.uint8), (0, -len(gates) % 8)).view(-1, 8)
    return (bits * _bit_values(bits)).sum(1, dtype=torch.uint8)


def unpack(packed: Tensor, count: int) -> Tensor:
    """Undo `pack`."""
    return (packed[:, None] & _bit_values(packed)).flatten()[:count].bool()


def _bit_values(like: Tensor) -> Tensor:
    # Not by shifts, which the ONNX exporter lacks.
    return like.new_tensor([1 << bit for bit in range(8)])


class PackedMasks(nn.Module):
    """A finished task's masks, in one buffer. The shapes say how to cut it up again."""

    bits: Tensor

    def __init__(self, shapes: Mapping[str, Sequence[int]]) -> None:
        super().__init__()
        self.shapes = dict(shapes)
        self._sizes = [math.prod(shape) for shape in shapes.values()]
        self.register_buffer(
            "bits", torch.zeros(math.ceil(sum(self._sizes) / 8), dtype=torch.uint8)
        )

    def store(self, masks: Mapping[str, Tensor]) -> None:
        if self.shapes:
            self.bits.copy_(pack(torch.cat([masks[name].flatten() for name in self.shapes])))

    def masks(self) -> dict[str, Tensor]:
        parts = unpack(self.bits, sum(self._sizes)).split(self._sizes)
        return {
            name: part.view(*shape)
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }
