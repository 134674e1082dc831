"""What most methods share: a linear head that trains with the loss limited to the task."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from cl_lightning.core.recipe import Recipe
from cl_lightning.core.settings import Count, Positive
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Batch, Scenario, Task
from cl_lightning.methods.bases.method import Callbacks, Method, within
from cl_lightning.nn.head import GrowingHead, TrainMask, competing


class HeadMethod(Method):
    """One head row per class, and one stage that trains them together with `tuned`.

    Args:
        epochs: Epochs per task.
        lr: Adam's learning rate.
        head_lr: The head's learning rate, if it differs from `lr`.
        clip_norm: The limit on the gradient's L2 norm.
        head_init: How the head's rows start, as in `GrowingHead`.
        train_mask: The classes that compete in the loss: the task's, or those in the batch. If
            null, the task's; but the batch's in a blurry stream, whose tasks hold all seen classes.

    Examples:
        A method that trains only the backbone's biases, with SGD:

        >>> import cl_lightning as cl
        >>> class BitFit(cl.HeadMethod):
        ...     def __init__(self, backbone: str, *, epochs: int = 5, lr: float = 0.01):
        ...         super().__init__(backbone, epochs, lr)
        ...
        ...     def tuned(self, task):
        ...         weights = self.backbone.named_parameters()
        ...         return [tensor for name, tensor in weights if name.endswith("bias")]
        ...
        ...     def default_recipe(self, task):
        ...         return cl.Recipe(torch.optim.SGD, lr=self.lr)
        >>> method = BitFit("test_vit:random")
        >>> method.begin_task(cl.Task(0, "pets", "class", (0, 1), ("cat", "dog")))
        >>> method(torch.rand(4, 3, 160, 160)).shape
        torch.Size([4, 2])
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
        train_mask: TrainMask | None = None,
    ) -> None:
        super().__init__(backbone, callbacks)
        self.epochs = epochs
        self.lr = lr
        self.head_lr = head_lr or lr
        self.clip_norm = clip_norm
        self.train_mask = train_mask
        #: The linear head, with a block of rows for each task that brought new classes.
        self.head = GrowingHead(self.backbone.width, head_init)

    def default_recipe(self, task: Task) -> Recipe:
        """Return Adam at constant rates. For another optimiser, override this."""
        rates: dict[str, float | None] = {} if self.head_lr == self.lr else {"head": self.head_lr}
        return Recipe(torch.optim.Adam, lr=self.lr, rates=rates, clip_norm=self.clip_norm)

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
        mask = self.train_mask or ("batch" if task.scenario == "blurry" else "task")
        classes = competing(mask, task.classes, batch)
        return self.head.loss(self.head(features), batch.labels, classes)

    def add_task(self, task: Task) -> None:
        self.head.add_rows([label for label in task.classes if label not in self.head.row_classes])

    def stages(self, task: Task) -> list[Stage]:
        epochs = self.planned_epochs(task)
        return [self.head_stage("train", epochs, self.tuned(task), self.loss, task)]

    def joint_stage(self, task: Task, buffer_size: int | None = None) -> Stage:
        """Return a stage that also reads old tasks' images, and in which all classes compete."""
        names = tuple(self.class_names)
        all_so_far = replace(task, classes=tuple(range(len(names))), class_names=names)
        epochs = self.planned_epochs(task)
        stage = self.head_stage("train", epochs, self.tuned(task), self.loss, all_so_far)
        return replace(stage, data="all_tasks", buffer_size=buffer_size)

    def head_stage(
        self,
        name: str,
        epochs: int,
        tuned: list[nn.Parameter],
        loss: Callable[..., Tensor],
        task: Task,
    ) -> Stage:
        """Return a stage that trains `tuned` and the task's head rows on `loss(batch, task)`."""
        return Stage(
            name,
            epochs,
            groups={"tuned": tuned, "head": self.head_parameters(task)},
            recipe=self.default_recipe(task),
            loss=partial(loss, task=task),
            queries=self.reads_queries,
        )

    @torch.no_grad()
    def query(self, images: Tensor) -> Tensor:
        """Return u(x): the unprompted class token after the final norm, [N, D]."""
        return self.backbone(images)

    def classify(self, features: Tensor) -> Tensor:
        """Score all classes so far, [N, D] → [N, C]."""
        return self.head(features)

    def forward(self, images: Tensor) -> Tensor:
        return self.classify(self.features(images))

    def trace(self, images: Tensor, task: Task | None = None) -> dict[str, Tensor]:
        if not self.predicts_like(HeadMethod):
            return super().trace(images, task)
        features = self.features(images)
        return {"logits": within(self.classify(features), task), "features": features}
