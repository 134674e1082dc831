"""What most methods share: a linear head that trains with the loss limited to the task."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from cl_lightning.core.batch import Batch
from cl_lightning.core.errors import check_choice, check_range
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Scenario, Task
from cl_lightning.methods.bases.method import Callbacks, Method
from cl_lightning.nn.head import GrowingHead, TrainMask, competing
from cl_lightning.nn.schedules import Schedule


class HeadMethod(Method):
    """One head row per class, and one stage that trains them together with `tuned`."""

    scenarios: ClassVar[Sequence[Scenario]] = ("class", "domain", "task")
    #: Whether `loss` reads the unprompted feature.
    reads_queries = False

    def __init__(
        self,
        backbone: str,
        epochs: int,
        lr: float,
        head_lr: float | None,
        clip_norm: float | None,
        callbacks: Callbacks | None,
        head_init: Literal["uniform", "normal"] = "normal",
        train_mask: TrainMask = "task",
    ) -> None:
        check_choice("train_mask", train_mask, TrainMask)
        check_range("epochs", epochs, at_least=1)
        check_range("lr", lr, above=0)
        check_range("head_lr", head_lr, above=0)
        check_range("clip_norm", clip_norm, above=0)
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
