"""Tells whether a backbone still computes as it did, and whether that can be known at all."""

import operator
from collections.abc import Hashable
from functools import lru_cache
from itertools import chain
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from cl_lightning.core import internals

#: Layers from these packages compute from their tensors and plain settings alone.
_KNOWN_PACKAGES = ("torch", "timm", "cl_lightning")
_PLAIN_TYPES = (bool, int, float, str, tuple)


class Snapshot:
    """A backbone at one moment. To ask whether it still holds is quick enough for each look-up.

    Attributes:
        layers: What `describe_layers` gave.
    """

    def __init__(self, backbone: nn.Module) -> None:
        self.layers = describe_layers(backbone)
        self._modules = list(backbone.modules())
        self._tables = list(chain.from_iterable(map(internals.tables_of, self._modules)))
        self._tensors = _tensors(backbone)
        self._objects, self._versions = self._present_objects(), self._present_versions()

    def holds(self) -> bool:
        """Tell whether nothing was replaced or changed in place. A write to `.data` is not seen."""
        objects = self._present_objects()
        if len(objects) != len(self._objects) or self._present_versions() != self._versions:
            return False
        return all(map(operator.is_, objects, self._objects))

    def _present_objects(self) -> list[object]:
        forwards = [type(module).forward for module in self._modules]
        return [*forwards, *chain.from_iterable(map(dict.values, self._tables))]

    def _present_versions(self) -> list[int]:
        return [internals.version_of(tensor) for tensor in self._tensors]


def weight_versions(backbone: nn.Module) -> list[int]:
    """Count each tensor's changes in place, however small."""
    return [internals.version_of(tensor) for tensor in _tensors(backbone)]


@torch.no_grad()
def weight_checksum(backbone: nn.Module) -> bytes:
    """Return a random projection of every row of weights, which shows a change however made.

    It reads the weights once, on their own device. A hash would need them all on the CPU.
    """
    projections = []
    tensors = _tensors(backbone)
    with torch.autocast(tensors[0].device.type, enabled=False):
        for tensor in tensors:
            values = tensor.float()
            if values.ndim > 1:
                values = values.flatten(0, -2) @ _direction(values.shape[-1], values.device)
            projections.append(values.flatten())
    return torch.cat(projections).cpu().numpy().tobytes()


def describe_layers(backbone: Any) -> Hashable | None:
    """Return the kind and the settings of each layer, or None if a user's code runs among them.

    Such code, a layer, a hook or a replaced method, can depend on anything, so no key describes it.
    """
    if not _is_known(backbone):
        return None
    description = []
    for name, layer in backbone.vit.named_modules():
        if not _is_known(layer):
            return None
        description.append((name, type(layer).__name__, _settings(layer)))
    return tuple(description)


def _tensors(backbone: nn.Module) -> list[Tensor]:
    return [*backbone.parameters(), *backbone.buffers()]


@lru_cache(maxsize=32)
def _direction(length: int, device: torch.device) -> Tensor:
    return (torch.rand(length, generator=torch.Generator().manual_seed(0)) + 1).to(device)


def _settings(layer: nn.Module) -> tuple[tuple[str, Any], ...]:
    settings = []
    for name, value in vars(layer).items():
        if isinstance(value, _PLAIN_TYPES) and name != "training":
            settings.append((name, value))
    return tuple(settings)


def _is_known(layer: nn.Module) -> bool:
    kind: Any = type(layer)
    if internals.has_forward_hooks(layer) or not _is_in_known_package(kind.__module__):
        return False
    if not _methods_of(kind).isdisjoint(vars(layer)):
        return False
    # By where it was written: `functools.wraps` gives a replacement the original's `__module__`.
    return _is_in_known_package(getattr(kind.forward, "__globals__", {}).get("__name__", ""))


def _is_in_known_package(module: str) -> bool:
    return module.partition(".")[0] in _KNOWN_PACKAGES


@lru_cache(maxsize=256)
def _methods_of(kind: type) -> frozenset[str]:
    names = dir(kind)
    return frozenset(name for name in names if isinstance(getattr(kind, name, None), FunctionType))
