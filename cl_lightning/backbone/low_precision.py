"""Copies of frozen weights in bfloat16 or int8, and their products on a CPU."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import torch
from torch import Tensor

from cl_lightning.core import internals
from cl_lightning.core.processor import has_instructions

LowPrecision = Literal["bf16", "int8"]
#: Multiplies [N, inputs] by a weight, and adds a bias.
Product = Callable[[Tensor], Tensor]
#: Channels that are rotated together. Twice as many cost a twentieth of the speed, and gain little.
_ROTATED = 32


def low_precisions(device: torch.device) -> list[LowPrecision]:
    """Return the types that the device has instructions for, the one to prefer first.

    Where both are native they are about as fast, and bfloat16 is the more exact.
    """
    if device.type == "cuda":
        return ["bf16"] if torch.cuda.get_device_capability(device) >= (8, 0) else []
    if device.type != "cpu" or not (torch.backends.mkldnn.enabled and has_instructions("avx2")):
        return []
    return ["bf16", "int8"] if has_instructions("avx512_bf16") else ["int8"]


def bfloat16_product(weight: Tensor, bias: Tensor | None) -> Product:
    packed = internals.pack_weight(weight.bfloat16())
    rounded = None if bias is None else bias.bfloat16()
    return lambda inputs: internals.onednn_linear(inputs.bfloat16(), packed, rounded)


def int8_product(weight: Tensor, bias: Tensor | None) -> Product:
    """Compute x Wᵀ as (x H)(W H)ᵀ, with 255 levels for each token and for each output.

    A few of a ViT's channels are far larger than the rest, which would all round to zero. The
    rotation H spreads them, as in QuaRot (Ashkboos et al., NeurIPS 2024).
    """
    rotate = _rotation(math.gcd(weight.shape[1], _ROTATED))
    weight = rotate(weight)
    # AVX2 adds two neighbours' products in 16 bits, so their sum must fit into 8 bits as well.
    steps = _largest(torch.cat([weight, weight[:, :-1:2] + weight[:, 1::2]], 1))[:, 0] / 127
    codes = (weight / steps[:, None]).round()
    packed, offsets = internals.pack_int8(codes.to(torch.int8)), -128 * codes.sum(1) * steps

    def product(inputs: Tensor) -> Tensor:
        inputs = rotate(inputs.float())
        step = _largest(inputs).div_(127)
        # By way of int8, to which torch converts four times as fast as to uint8.
        codes = inputs.mul_(step.reciprocal()).round_().to(torch.int8).view(torch.uint8).add_(128)
        outputs = internals.int8_linear(codes, packed, steps, offsets)
        if bias is None:
            return outputs.mul_(step)
        return torch.addcmul(bias, outputs, step, out=outputs)

    return product


@cache
def _rotation(size: int) -> Product:
    """Multiply each `size` channels by a Hadamard matrix, with fixed random signs."""
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    signs = torch.randint(2, (size,), generator=torch.Generator().manual_seed(0)) * 2 - 1
    packed = internals.pack_weight(matrix * signs / math.sqrt(size))
    return lambda rows: internals.onednn_linear(rows.reshape(-1, size), packed).view(rows.shape)


def _largest(rows: Tensor) -> Tensor:
    """Return each row's largest magnitude, [N, 1]. It is never so small that it cannot divide."""
    return torch.maximum(rows.amax(1, True), -rows.amin(1, True)).clamp_(min=1e-30)


class RoundedWeight:
    """A copy of a frozen weight in a lower precision."""

    def __init__(self, original: Tensor) -> None:
        self.original = original
        self._version = internals.version_of(original)

    def stands_for(self, weight: Tensor) -> bool:
        """Tell whether this is still the weight that was copied, unchanged and frozen."""
        unchanged = weight is self.original and internals.version_of(weight) == self._version
        return unchanged and not weight.requires_grad


class CastWeight(RoundedWeight):
    """The copy that autocast would make in each pass."""

    def __init__(self, original: Tensor, dtype: torch.dtype) -> None:
        super().__init__(original)
        self.values = original.detach().to(dtype)


class PackedWeight(RoundedWeight):
    """A copy for oneDNN on a CPU, with or without autocast. Each token is rounded by itself."""

    def __init__(self, original: Tensor, precision: LowPrecision) -> None:
        super().__init__(original)
        self._make_product = int8_product if precision == "int8" else bfloat16_product
        #: By the range of outputs and the direction. Each is made when it is first needed.
        self._products: dict[tuple[int, int, bool], Product] = {}

    def linear(self, inputs: Tensor, bias: Tensor | None, outputs: slice) -> Tensor:
        """Apply the layer, for these of its outputs. Gradients pass as if nothing were rounded."""

        def apply(values: Tensor, backward: bool) -> Tensor:
            product = self._product(bias, outputs, backward)
            return product(values.reshape(-1, values.shape[-1])).unflatten(0, values.shape[:-1])

        return _Frozen.apply(inputs, apply) if inputs.requires_grad else apply(inputs, False)

    def _product(self, bias: Tensor | None, outputs: slice, backward: bool) -> Product:
        key = outputs.start, outputs.stop, backward
        if key not in self._products:
            weight = self.original[outputs]
            if backward:
                product = self._make_product(weight.T.contiguous(), None)
            else:
                product = self._make_product(weight, None if bias is None else bias[outputs])
            self._products[key] = product
        return self._products[key]


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, apply: Callable[[Tensor, bool], Tensor]) -> Tensor:
        ctx.product = apply
        return apply(inputs, False).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.product(gradient, True), None
