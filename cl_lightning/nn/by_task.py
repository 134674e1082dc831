"""A module for each task that has one."""

from typing import Generic, TypeVar, cast

from torch import nn

from cl_lightning.core.task import Task

Part = TypeVar("Part", bound=nn.Module)


class ByTask(nn.Module, Generic[Part]):
    """Holds modules under their tasks' indices."""

    def __getitem__(self, task: Task) -> Part:
        return cast(Part, self.get_submodule(str(task.index)))

    def __setitem__(self, task: Task, part: Part) -> None:
        self.add_module(str(task.index), part)
