"""What most methods share: a linear head that trains with the loss limited to the task."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from cl_lightning.core.recipe import Recipe, Schedule
from cl_lightning.core.settings import Count, Positive
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Batch, Scenario, Task
from cl_lightning.methods.bases.method import Callbacks, Method
from cl_lightning.nn.head import GrowingHead, TrainMask, competing


class HeadMethod(Method):
    """One head row per class, and one stage that trains them together with `tuned`.

    Args:
        epochs: Epochs per task.
        lr: Adam's learning rate.
        head_lr: The head's learning rate, if it differs from `lr`.
        clip_norm: The limit on the gradient's L2 norm.
        head_init: How the head's rows start, as in `GrowingHead`.
        train_mask: The classes that compete in the loss: the task's, or those in the batch.
    """

    scenarios: ClassVar[Sequence[Scenario]] = ("class", "domain", "task")
    #: Whether `loss` reads the unprompted feature.
    reads_queries = False

    def __init__(
        self,
        backbone: str,
        epochs: Count,
        lr: Positive,
        head_lr: Positive | None = None,
        clip_norm: Positive | None = None,
        callbacks: Callbacks | None = None,
        head_init: Literal["uniform", "normal"] = "normal",
        train_mask: TrainMask = "task",
    ) -> None:
        super().__init__(backbone, callbacks)
        self.epochs, self.train_mask = epochs, train_mask
        self.lr, self.head_lr, self.clip_norm = lr, head_lr or lr, clip_norm
        self.optimizer: Callable[..., torch.optim.Optimizer] = torch.optim.Adam
        self.schedule: Schedule | None = None
        self.weight_decay: float | None = None
        self.head = GrowingHead(self.backbone.width, head_init)

    def tuned(self, task: Task) -> list[nn.Parameter]:
        """Return what trains beside the task's head rows."""
        return []

    def head_parameters(self, task: Task) -> list[nn.Parameter]:
        """Return the head's rows that the task trains."""
        return self.head.parameters_of(task.classes)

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
        return [
            self.head_stage("train", self.planned_epochs(task), self.tuned(task), self.loss, task)
        ]

    def head_stage(
        self,
        name: str,
        epochs: int,
        tuned: list[nn.Parameter],
        loss: Callable[..., Tensor],
        task: Task,
    ) -> Stage:
        """Return a stage that trains `tuned` and the task's head rows on `loss(batch, task)`."""
        recipe = Recipe(
            optimizer=self.optimizer,
            lr=self.lr,
            rates={} if self.head_lr == self.lr else {"head": self.head_lr},
            weight_decay=self.weight_decay,
            schedule=self.schedule,
            clip_norm=self.clip_norm,
        )
        groups, loss = (
            {"tuned": tuned, "head": self.head_parameters(task)},
            partial(loss, task=task),
        )
        return Stage(name, epochs, groups, recipe, loss, queries=self.reads_queries)

    @torch.no_grad()
    def query(self, images: Tensor) -> Tensor:
        """Return u(x): the unprompted class token after the final norm, [N, D]."""
        return self.backbone(images)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))
