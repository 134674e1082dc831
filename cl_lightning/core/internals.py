"""Every use of a private name of torch, torchvision or timm, in one place."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

#: As a subclass's `__torch_function__`, it makes every operation return an ordinary tensor.
PLAIN_RESULTS: Any = torch._C._disabled_torch_function_impl


def version_of(tensor: Tensor) -> int:
    """Return the number of changes in place that autograd has seen."""
    return 0 if tensor.is_inference() else tensor._version


def tables_of(module: torch.nn.Module) -> list[dict[Any, Any]]:
    """Return the live dictionaries of a module's attributes, tensors, children and hooks."""
    hooks = [module._forward_hooks, module._forward_pre_hooks]
    return [vars(module), module._parameters, module._buffers, module._modules, *hooks]


def has_onednn_linear() -> bool:
    return hasattr(torch.ops.mkldnn, "_linear_pointwise")


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def pack_weight(weight: Tensor) -> Tensor:
    """Lay a weight out as `onednn_linear` reads it."""
    return torch.ops.mkldnn._reorder_linear_weight(weight)


def pack_int8(weight: Tensor) -> Tensor:
    return torch.ops.onednn.qlinear_prepack(weight, None)


def int8_linear(inputs: Tensor, packed: Tensor, scales: Tensor, bias: Tensor) -> Tensor:
    """Multiply uint8 [N, inputs] by a packed weight, then scale and shift each output."""
    zeros = torch.zeros_like(scales, dtype=torch.int64)
    return torch.ops.onednn.qlinear_pointwise(
        inputs, 1.0, 0, packed, scales, zeros, bias, 1.0, 0, torch.float32, "none", [], ""
    )


def has_forward_hooks(module: torch.nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def allow_graphs(count: int) -> None:
    """Let `torch.compile` keep at least so many graphs of one function."""
    limits = torch._dynamo.config
    limits.recompile_limit = max(limits.recompile_limit, count)


def end_workers(loader: Any) -> None:
    """End a `DataLoader`'s persistent workers. Its next pass starts new ones."""
    if loader._iterator is not None:
        loader._iterator._shutdown_workers()
        loader._iterator = None


def with_positions(vit: Any, patches: Tensor) -> Tensor:
    """Put a timm ViT's class token and registers in front of [N, T, D], and add its positions."""
    found = vit._pos_embed(patches)
    return found[0] if isinstance(found, tuple) else found


def rotary_table(eva: Any) -> Tensor:
    """Return the sines and cosines that a timm `Eva` in eval mode gives its blocks."""
    blank = eva.patch_embed.proj.weight.new_zeros(1, 3, *eva.patch_embed.img_size)
    return eva.eval()._pos_embed(eva.patch_embed(blank))[1]


def labelled_files(dataset: Any) -> Iterable[tuple[Any, int]]:
    """Return each file with its class, of torchvision's Stanford Cars or FGVC-Aircraft."""
    if hasattr(dataset, "_samples"):
        return dataset._samples
    return zip(dataset._image_files, dataset._labels, strict=True)
