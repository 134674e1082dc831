"""Containers for what a method learns beside the backbone, and how they grow when loaded."""

from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from typing import Any, Generic, TypeVar, cast

import torch
from torch import Tensor, nn

from cl_lightning.core.task import Task
from cl_lightning.nn.attachments.block_modules import Tensors


class WeightSet(nn.Module):
    """Trainable copies of tensors, under names that may hold dots."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_parameter(name.replace(".", "/"), nn.Parameter(tensor.detach().clone()))

    def tensors(self) -> dict[str, nn.Parameter]:
        return {name.replace("/", "."): tensor for name, tensor in self.named_parameters()}


class RunningAverage(nn.Module):
    """An exponential moving average of tensors. It is state, and no optimiser's parameter."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.detach().clone())

    def tensors(self) -> dict[str, Tensor]:
        return dict(self.named_buffers())

    def update(self, tensors: Mapping[str, Tensor], decay: float) -> None:
        for name, average in self.named_buffers():
            average.lerp_(tensors[name].detach(), 1 - decay)


class ModuleBank(nn.Module):
    """Modules of one kind, as a rule one for each task. Old ones can stay frozen."""

    def __init__(self) -> None:
        super().__init__()
        self.tasks = nn.ModuleList()
        self.register_load_state_dict_pre_hook(ModuleBank._take_modules)

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, task: int) -> dict[str, nn.Parameter]:
        return dict(self.tasks[task].named_parameters())

    def append(self, module: Mapping[str, Tensor]) -> None:
        """Add a copy of a module."""
        copies = {name: nn.Parameter(tensor.detach().clone()) for name, tensor in module.items()}
        self.tasks.append(nn.ParameterDict(copies))

    def stacked(self) -> Tensors:
        """Return all modules, [T, B, ...]."""
        modules = [self[task] for task in range(len(self))]
        return {name: torch.stack([module[name] for module in modules]) for name in modules[0]}

    def gather(self, routes: Tensor) -> Tensors:
        """Return the module of each image's route, [N] → [N, B, ...]."""
        return {name: tensor[routes] for name, tensor in self.stacked().items()}

    def _take_modules(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        """Add the modules that a stored state has beyond ours."""
        while stored := below(state, f"{prefix}tasks.{len(self)}."):
            self.append(stored)


def below(state: Mapping[str, Tensor], prefix: str) -> Tensors:
    """Return the tensors whose names start with a prefix, without it."""
    return {name.removeprefix(prefix): x for name, x in state.items() if name.startswith(prefix)}


def regrow(module: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Make room for the rows and the entries that a module had added because of its data."""
    for name in dict.fromkeys(key.partition(".")[0] for key in state):
        own, stored = getattr(module, name, None), state.get(name)
        if stored is None:
            if own is None and isinstance(module, nn.ModuleList) and len(module):
                module.append(own := deepcopy(module[-1]))
            if isinstance(own, nn.Module):
                regrow(own, below(state, f"{name}."))
        elif isinstance(own, Tensor):
            if own.shape[1:] == stored.shape[1:] and own.shape[:1] < stored.shape[:1]:
                own.data = own.new_zeros(stored.shape)
        elif isinstance(module, nn.ParameterList):
            module.append(torch.zeros_like(stored))
        elif isinstance(module, nn.ParameterDict):
            module[name] = torch.zeros_like(stored)


Part = TypeVar("Part", bound=nn.Module)


class ByTask(nn.Module, Generic[Part]):
    """Holds modules under their tasks' indices."""

    def __getitem__(self, task: Task) -> Part:
        return cast(Part, self.get_submodule(str(task.index)))

    def __setitem__(self, task: Task, part: Part) -> None:
        self.add_module(str(task.index), part)


def store_inline(parent: nn.Module, child: str) -> None:
    """Store a child's tensors as if they were the parent's own, as released checkpoints do."""
    parent.register_state_dict_post_hook(partial(_drop_name, child))
    parent.register_load_state_dict_pre_hook(partial(_insert_name, child))


def _drop_name(child: str, parent: nn.Module, state: Tensors, prefix: str, *_: Any) -> None:
    for name in below(state, f"{prefix}{child}."):
        state[prefix + name] = state.pop(f"{prefix}{child}.{name}")


def _insert_name(child: str, parent: nn.Module, state: Tensors, prefix: str, *_: Any) -> None:
    for name in parent.get_submodule(child).state_dict().keys() & below(state, prefix):
        state[f"{prefix}{child}.{name}"] = state.pop(prefix + name)
