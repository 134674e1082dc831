"""Linear layers on the fastest arithmetic that a device has for their precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

#: Below this many weights, a call to oneDNN costs more than it saves.
_SMALLEST = 128 * 128


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `F.linear`, in float32 throughout, but from oneDNN where that is the faster."""
    if (
        not torch.compiler.is_compiling()
        and inputs.is_cpu
        and inputs.dtype == weight.dtype == torch.float32
        and weight.numel() >= _SMALLEST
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


@cache
def processor_facts() -> str:
    """Return the CPU's maker and instruction sets as Linux lists them. Elsewhere, nothing."""
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""


@cache
def _mkl_is_slow() -> bool:
    """On AMD processors with AVX-512, MKL reaches half of oneDNN's rate.

    The processor decides, and not a timing, so that a resumed run rounds as it did before.
    """
    return (
        torch.backends.cpu.get_cpu_capability() == "AVX512"
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and "AuthenticAMD" in processor_facts()
    )


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs if weight.requires_grad else None, weight)
        return _product(inputs, weight.contiguous(), None if bias is None else bias.contiguous())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        of_inputs, of_weight, of_bias = ctx.needs_input_grad
        rows = gradient.reshape(-1, len(weight)).contiguous()
        return (
            _product(gradient, weight.contiguous().T) if of_inputs else None,
            _product(rows.T, inputs.reshape(len(rows), -1).contiguous().T) if of_weight else None,
            rows.sum(0) if of_bias else None,
        )


class Linear(nn.Linear):
    """An `nn.Linear` that calls `linear`.

    Attributes:
        rounded: A frozen weight, and its copy in autocast's precision. Autocast would make that
            copy anew in each pass, and hold it until the backward pass.
    """

    rounded: tuple[Tensor, Tensor] | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        weight, rounded = self.weight, self.rounded
        if rounded and rounded[0] is weight and torch.is_autocast_enabled(inputs.device.type):
            weight = rounded[1]
        return linear(inputs, weight, self.bias)


def round_weights(module: nn.Module, dtype: torch.dtype | None) -> None:
    """Give the linear layers copies of their weights in `dtype`, or take those away."""
    for layer in module.modules():
        if isinstance(layer, Linear):
            layer.rounded = (layer.weight, layer.weight.detach().to(dtype)) if dtype else None


def speed_up(module: nn.Module) -> None:
    """Make a module's linear layers call `linear`, with the weights that they have."""
    for layer in module.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Linear
