"""Linear layers on the fastest arithmetic that a device has for their precision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.backbone.low_precision import CastWeight, PackedWeight
from cl_lightning.core import internals
from cl_lightning.core.processor import processor_facts

#: Below this many weights, a call to oneDNN costs more than it saves.
_SMALLEST = 128 * 128


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `F.linear`, in float32 throughout, but from oneDNN where that is the faster."""
    if (
        inputs.is_cpu
        and weight.numel() >= _SMALLEST
        and inputs.dtype == weight.dtype == torch.float32
        and not torch.compiler.is_compiling()
        and not torch.is_autocast_enabled("cpu")
        and uses_onednn()
    ):
        return _OneDNNLinear.apply(inputs, weight, bias)
    return F.linear(inputs, weight, bias)


def uses_onednn() -> bool:
    """Tell whether `linear` goes through oneDNN. `torch.backends.mkldnn.enabled` turns that off."""
    return _mkl_is_slow() and bool(torch.backends.mkldnn.enabled)


@contextmanager
def tensor_float_32(allowed: bool) -> Iterator[None]:
    """Let CUDA round the factors of float32 products to TF32, which keeps 11 of their 24 bits."""
    matmul = torch.backends.cuda.matmul
    if not allowed or matmul.fp32_precision == "tf32":
        yield
        return
    # The older of torch's two switches sets both. Code that reads it fails if they disagree.
    matmul.allow_tf32 = True
    try:
        yield
    finally:
        matmul.allow_tf32 = False


@contextmanager
def convolutions_in_tf32(allowed: bool) -> Iterator[None]:
    """Keep cuDNN from TF32 unless that is allowed. Unlike matrix products, it uses it unasked."""
    cudnn: Any = torch.backends.cudnn
    if allowed or cudnn.conv.fp32_precision != "tf32":
        yield
        return
    cudnn.allow_tf32 = False
    try:
        yield
    finally:
        cudnn.allow_tf32 = True


@cache
def _mkl_is_slow() -> bool:
    """On AMD processors with AVX-512, MKL reaches half of oneDNN's rate.

    The processor decides, and not a timing, so that a resumed run rounds as it did before.
    """
    return (
        torch.backends.cpu.get_cpu_capability() == "AVX512"
        and internals.has_onednn_linear()
        and "AuthenticAMD" in processor_facts()
    )


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs if weight.requires_grad else None, weight)
        return internals.onednn_linear(
            inputs, weight.contiguous(), None if bias is None else bias.contiguous()
        )

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        of_inputs, of_weight, of_bias = ctx.needs_input_grad
        rows = gradient.reshape(-1, len(weight)).contiguous()
        to_inputs = to_weight = None
        if of_inputs:
            to_inputs = internals.onednn_linear(gradient, weight.contiguous().T)
        if of_weight:
            flat_inputs = inputs.reshape(len(rows), -1).contiguous()
            to_weight = internals.onednn_linear(rows.T, flat_inputs.T)
        return to_inputs, to_weight, rows.sum(0) if of_bias else None


class Linear(nn.Linear):
    """An `nn.Linear` that calls `linear`. Attachments call it, and never read its weight."""

    #: The copy that a run multiplies by while the weight is frozen.
    rounded: CastWeight | PackedWeight | None = None

    def forward(
        self,
        inputs: Tensor,
        edit: Callable[[Tensor], Tensor] | None = None,
        outputs: slice | None = None,
    ) -> Tensor:
        """Apply the layer: with `edit(weight)` for its weight, or for some `outputs` only."""
        weight: Tensor = self.weight
        bias: Tensor | None = self.bias
        if edit:
            weight = edit(weight)
        elif not torch.compiler.is_compiling() and self.rounded and self.rounded.stands_for(weight):
            if isinstance(self.rounded, PackedWeight) and inputs.is_cpu:
                return self.rounded.linear(inputs, bias, outputs or slice(None))
            if isinstance(self.rounded, CastWeight) and autocast_type(inputs.device):
                weight = self.rounded.values
        if outputs:
            weight, bias = weight[outputs], None if bias is None else bias[outputs]
        return linear(inputs, weight, bias)

    def __getstate__(self) -> dict[str, Any]:
        """Leave `rounded` out of a copy, as it belongs to the run."""
        return super().__getstate__() | {"rounded": None}


def autocast_type(device: torch.device) -> torch.dtype | None:
    """Return the precision of the present autocast, if that is on."""
    kind = device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def speed_up(module: nn.Module) -> None:
    """Make a module's linear layers call `linear`, with the weights that they have."""
    for layer in module.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Linear
