"""Fitting a module to a stored state dict."""

from collections.abc import Mapping
from copy import deepcopy

import torch
from torch import Tensor, nn


def below(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors whose names start with a prefix, without it."""
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in state.items()
        if name.startswith(prefix)
    }


def regrow(module: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Make room for the tensors, rows and entries that a module had added because of its data."""
    for name in dict.fromkeys(key.partition(".")[0] for key in state):
        present = getattr(module, name, None)
        stored = state.get(name)
        if stored is None:  # The name is a submodule's.
            if present is None and isinstance(module, nn.ModuleList) and len(module):
                present = deepcopy(module[-1])
                module.append(present)
            if isinstance(present, nn.Module):
                regrow(present, below(state, f"{name}."))
        elif isinstance(present, Tensor):
            if present.numel() == 0:  # It has only held the place.
                present.data = present.new_zeros(stored.shape, dtype=stored.dtype)
            elif present.shape[1:] == stored.shape[1:] and present.shape[:1] < stored.shape[:1]:
                present.data = present.new_zeros(stored.shape)
        elif isinstance(module, nn.ParameterList):
            module.append(torch.zeros_like(stored))
        elif isinstance(module, nn.ParameterDict):
            module[name] = torch.zeros_like(stored)
