"""The readouts that a run fits and scores beside its method's head."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor

from cl_lightning.core.boundary import Boundary
from cl_lightning.core.errors import UserError
from cl_lightning.core.seeding import reseed, run_seed
from cl_lightning.core.task import Task, classes_recur
from cl_lightning.methods.bases.method import Method, within
from cl_lightning.readouts.base import Readout


class ReadoutCollection(dict[str, Readout]):
    """The readouts of `trainer.readouts`, by name. They share each pass of the backbone."""

    def __init__(self, readouts: Mapping[str, Readout | None] | None = None) -> None:
        given = (readouts or {}).items()
        super().__init__({name: readout for name, readout in given if readout is not None})
        for name, readout in self.items():
            if not isinstance(readout, Readout):
                raise UserError(f"trainer.readouts.{name} is no Readout: {readout!r}.")

    def check(self, method: Method, tasks: Sequence[Task] = ()) -> None:
        """Refuse readouts that could not score all of the method's classes."""
        for name, readout in self.items():
            if readout.tasks != method.tasks:
                raise UserError(
                    f"The readout '{name}' has not learned the tasks that the model has. A readout "
                    "must be in a run from its first task on."
                )
            if classes_recur([*method.tasks, *tasks]) and not readout.takes_returning_classes:
                raise UserError(
                    f"Classes recur in this stream, but the readout '{name}' needs each class to "
                    "belong to one task."
                )
            if tasks and tasks[0].pretrained:
                raise UserError(
                    f"The task '{tasks[0].name}' has no training images for trainer.readouts. "
                    "Leave that task out of data.task_order."
                )

    def to(self, device: torch.device) -> None:
        for readout in self.values():
            readout.to(device)

    def begin_task(self, task: Task, method: Method) -> None:
        for name, readout in self.items():
            reseed(run_seed(), task.index, "new readout", name)
            readout.begin_task(task, method.feature_width)
        self.to(method.device)

    def learn(self, method: Method, boundary: Boundary) -> None:
        """Fit all readouts on one pass over the task's training images."""
        features_of = partial(method.task_features, task=boundary.task)
        features, labels = boundary.collect(features_of, "readouts")
        if features.shape[1:] != (method.feature_width,):
            raise UserError(
                f"Readouts need features as long as feature_width, {method.feature_width}, but "
                f"{type(method).__name__}.features gives {list(features.shape[1:])}."
            )
        for name, readout in self.items():
            reseed(run_seed(), boundary.task.index, "readout", name)
            readout.learn(boundary, features, labels)

    def trace(
        self, method: Method, images: Tensor, task: Task | None
    ) -> tuple[dict[str, Tensor], list[Tensor]]:
        """Return the method's `trace`, and each readout's scores for the features of that pass."""
        trace = method.trace(images, task)
        if not self:
            return trace, []
        features = trace.get("features")
        if features is None:  # This costs a second pass, unless the cache has the features.
            features = method.task_features(images, task) if task else method.features(images)
        return trace, [within(readout(features), task) for readout in self.values()]

    def states(self) -> dict[str, dict[str, Tensor]]:
        """Return what a checkpoint stores."""
        states = {name: readout.state_dict() for name, readout in self.items()}
        return move_data_to_device(states, "cpu")
