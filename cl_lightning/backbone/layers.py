"""Tells whether a backbone's layers are as they were, and whether that can be known at all."""

from collections.abc import Hashable
from functools import lru_cache
from types import FunctionType
from typing import Any

from torch import nn

from cl_lightning.core import internals

#: Layers from these packages compute from their tensors and plain settings alone.
_KNOWN_PACKAGES = ("torch", "timm", "cl_lightning")
_PLAIN_TYPES = (bool, int, float, str, tuple)


def describe_layers(backbone: Any) -> Hashable | None:
    """Return the kind and the settings of each layer, or None if a user's code runs among them.

    Such code, a layer, a hook or a replaced method, can depend on anything, so no key describes it.
    """
    if not all(map(_is_known, backbone.modules())):
        return None
    layers = backbone.vit.named_modules()
    return tuple((name, type(layer).__name__, _settings(layer)) for name, layer in layers)


def _settings(layer: nn.Module) -> tuple[tuple[str, Any], ...]:
    return tuple(
        (name, value)
        for name, value in vars(layer).items()
        if isinstance(value, _PLAIN_TYPES) and name != "training"
    )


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
    return frozenset(x for x in dir(kind) if isinstance(getattr(kind, x, None), FunctionType))
