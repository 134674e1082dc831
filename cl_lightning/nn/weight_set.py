"""Containers for what a method learns beside the backbone."""

from collections.abc import Mapping
from typing import Any, Generic, TypeVar, cast

import torch
from torch import Tensor, nn

from cl_lightning.core.task import Task
from cl_lightning.nn.attachments.block_modules import Tensors
from cl_lightning.nn.stored_state import below


class WeightSet(nn.Module):
    """Trainable copies of tensors, under names that may hold dots."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_parameter(name.replace(".", "/"), nn.Parameter(tensor.detach().clone()))

    def tensors(self) -> dict[str, nn.Parameter]:
        """Return the copies, under the names that they were given."""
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
    """Modules of one kind, as a rule one for each task. Old ones can stay frozen.

    Examples:
        >>> bank = ModuleBank()
        >>> bank.append({"prompt": torch.zeros(5, 8)})
        >>> bank.append({"prompt": torch.ones(5, 8)})
        >>> bank.gather(routes=torch.tensor([1, 0, 1]))["prompt"][:, 0, 0].tolist()
        [1.0, 0.0, 1.0]
    """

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


Part = TypeVar("Part", bound=nn.Module)


class ByTask(nn.Module, Generic[Part]):
    """Holds modules under their tasks' indices."""

    def __getitem__(self, task: Task) -> Part:
        return cast(Part, self.get_submodule(str(task.index)))

    def __setitem__(self, task: Task, part: Part) -> None:
        self.add_module(str(task.index), part)
