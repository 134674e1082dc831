"""Fitting a module to a stored state dict."""

from collections.abc import Mapping
from copy import deepcopy

import torch
from torch import Tensor, nn


def below(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors whose names start with a prefix, without it."""
    return {name.removeprefix(prefix): x for name, x in state.items() if name.startswith(prefix)}


def regrow(module: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Make room for the tensors, rows and entries that a module had added because of its data."""
    for name in dict.fromkeys(key.partition(".")[0] for key in state):
        own, stored = getattr(module, name, None), state.get(name)
        if stored is None:
            if own is None and isinstance(module, nn.ModuleList) and len(module):
                module.append(own := deepcopy(module[-1]))
            if isinstance(own, nn.Module):
                regrow(own, below(state, f"{name}."))
        elif isinstance(own, Tensor):
            if own.numel() == 0:  # It has only held the place.
                own.data = own.new_zeros(stored.shape, dtype=stored.dtype)
            elif own.shape[1:] == stored.shape[1:] and own.shape[:1] < stored.shape[:1]:
                own.data = own.new_zeros(stored.shape)
        elif isinstance(module, nn.ParameterList):
            module.append(torch.zeros_like(stored))
        elif isinstance(module, nn.ParameterDict):
            module[name] = torch.zeros_like(stored)
