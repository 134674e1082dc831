"""Keeps only a share of what each later task has changed."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.errors import UserError
from cl_lightning.core.settings import Share
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Task


class HasTunedParameters(Protocol):
    def tuned(self, task: Task) -> list[nn.Parameter]: ...

    def stages(self, task: Task) -> list[Stage]: ...


class DampedMerging(BoundaryCallback):
    """Sets θ ← θ_old + α (θ − θ_old) for a method's `tuned` parameters, once a task has trained.

    The first task stays whole, and the next task goes on from the merged values. This is the plain
    average of Marouf et al., "Weighted Ensemble Models Are Strong Continual Learners", ECCV 2024.
    A method's `damped(task)`, if it has one, names the parameters in place of `tuned`.

    Args:
        rate: α. 1 keeps all of each task, and 0 only the first task.
    """

    needs = HasTunedParameters
    #: θ_old as one vector. It is empty between tasks.
    before: Tensor

    def __init__(self, rate: Share = 0.3) -> None:
        super().__init__()
        self.rate = rate
        self.register_buffer("before", torch.zeros(0))

    def check_tasks(self, method: Any, tasks: Sequence[Task]) -> None:
        trial = deepcopy(method)  # A method has a task's parameters only once that has begun.
        for task in tasks[len(trial.tasks) :][:2]:
            trial.begin_task(task)
            if not task.pretrained:
                _damped(trial, task)

    def on_task_start(self, method: HasTunedParameters, boundary: Boundary) -> None:
        if boundary.task.index > 0:
            parameters = _damped(method, boundary.task)
            self.before = torch.cat([parameter.flatten() for parameter in parameters])

    def on_stage_end(self, method: HasTunedParameters, boundary: Boundary, stage: str) -> None:
        # Not in `on_task_end`, where the method's own hook would see the unmerged values first.
        if len(self.before) and stage == method.stages(boundary.task)[-1].name:
            parameters = _damped(method, boundary.task)
            old_values = self.before.split([parameter.numel() for parameter in parameters])
            for parameter, old in zip(parameters, old_values, strict=True):
                parameter.copy_(old.view_as(parameter).lerp(parameter, self.rate))
            self.before = self.before.new_zeros(0)


def _damped(method: HasTunedParameters, task: Task) -> list[nn.Parameter]:
    parameters = getattr(method, "damped", method.tuned)(task)
    if not parameters:
        raise UserError(
            f"DampedMerging has nothing to damp: {type(method).__name__} lists no `tuned` "
            "parameters beside its head."
        )
    return parameters
