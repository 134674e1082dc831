"""A batch that has not been loaded, for an evaluation that may find all its features kept."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

#: What can be asked of images without their pixels. A part of a stand-in is one too.
_HARMLESS = {
    *("shape", "size", "dim", "ndim", "__len__", "device", "dtype", "is_cpu", "is_cuda"),
    *("requires_grad", "_version", "untyped_storage", "__getitem__"),
}


class NeedsPixels(BaseException):
    """A stand-in was computed with. It is no `Exception`, so that no method catches it."""


class StandIn(Tensor):
    """Has the shape and the device of a batch of images, and refuses all else.

    Its values are NaN, for compiled code that would not ask.
    """

    @classmethod
    def like(cls, shape: Sequence[int], device: torch.device) -> Tensor:
        return torch.full((), torch.nan, device=device).expand(*shape).as_subclass(cls)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # An attribute is read through the `__get__` of a descriptor that has its name.
        name = getattr(func, "__name__", "")
        if (func.__self__.__name__ if name == "__get__" else name) not in _HARMLESS:
            raise NeedsPixels
        return super().__torch_function__(func, types, args, kwargs)
