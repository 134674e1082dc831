"""What most methods share: a linear head that trains with the loss limited to the task."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from cl_lightning.core.batch import Batch
from cl_lightning.core.settings import PositiveFloat, PositiveInt
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Scenario, Task
from cl_lightning.methods.bases.method import Callbacks, Method
from cl_lightning.nn.head import GrowingHead, TrainMask, competing
from cl_lightning.nn.schedules import Schedule


class HeadMethod(Method):
    """One head row per class, and one stage that trains them together with `tuned`.

    Args:
        epochs: Epochs per task.
        lr: Adam's learning rate.
        head_lr: The head's learning rate, if it differs from `lr`.
        clip_norm: The limit on the gradient's L2 norm.
        train_mask: The classes that compete in the loss: the task's, or those in the batch.
    """

    scenarios: ClassVar[Sequence[Scenario]] = ("class", "domain", "task")
    #: Whether `loss` reads the unprompted feature.
    reads_queries = False

    def __init__(
        self,
        backbone: str,
        epochs: PositiveInt,
        lr: PositiveFloat,
        head_lr: PositiveFloat | None,
        clip_norm: PositiveFloat | None,
        callbacks: Callbacks | None,
        head_init: Literal["uniform", "normal"] = "normal",
        train_mask: TrainMask = "task",
    ) -> None:
        super().__init__(backbone, callbacks)
        self.epochs = epochs
        self.lr = lr
        self.head_lr = head_lr or lr
        self.clip_norm = clip_norm
        self.train_mask = train_mask
        self.optimizer: Callable[..., torch.optim.Optimizer] = torch.optim.Adam
        self.schedule: Schedule | None = None
        self.head = GrowingHead(self.backbone.width, head_init)

    def tuned(self, task: Task) -> list[nn.Parameter]:
        """Return what trains beside the task's head rows."""
        return []

    def loss(self, batch: Batch, task: Task) -> Tensor:
        """Return the loss of each image, [N]."""
        return self.cross_entropy(self.task_features(batch.inputs, task), batch, task)

    def cross_entropy(self, features: Tensor, batch: Batch, task: Task) -> Tensor:
        """Return the head's cross-entropy over the task's classes, or the batch's, [N]."""
        classes = competing(self.train_mask, task.classes, batch.labels)
        return self.head.loss(self.head(features), batch.labels, classes)

    def add_task(self, task: Task) -> None:
        self.head.add_rows([label for label in task.classes if label not in self.head.row_classes])

    def stages(self, task: Task) -> list[Stage]:
        return [self.head_stage("train", self.epochs, self.tuned(task), self.loss, task)]

    def head_stage(
        self,
        name: str,
        epochs: int,
        tuned: list[nn.Parameter],
        loss: Callable[..., Tensor],
        task: Task,
    ) -> Stage:
        """Return a stage that trains `tuned` and the task's head rows on `loss(batch, task)`."""
        head = self.head.parameters_of(task.classes)
        groups: list[dict[str, Any]] = [{"params": tuned}, {"params": head, "lr": self.head_lr}]
        return Stage(
            name=name,
            epochs=epochs,
            parameters=tuned + head,
            optimizer=lambda _: self.optimizer(groups, lr=self.lr),
            loss=partial(loss, task=task),
            clip_norm=self.clip_norm,
            schedule=self.schedule,
            queries=self.reads_queries,
        )

    @torch.no_grad()
    def query(self, images: Tensor) -> Tensor:
        """Return u(x): the unprompted class token after the final norm, [N, D]."""
        return self.backbone(images)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))
