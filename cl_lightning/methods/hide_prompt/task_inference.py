"""HiDe-Prompt's task-identity inference (TII)."""

from typing import Protocol

import torch
from torch import Tensor

from cl_lightning.backbone.vit import Backbone
from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.errors import UserError
from cl_lightning.core.recipe import Recipe
from cl_lightning.core.settings import BatchSize, Positive, Size, Whole
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Batch, Task, class_names_of
from cl_lightning.methods.hide_prompt.router import Router, RouterBranch
from cl_lightning.nn.replay import replay_stage
from cl_lightning.nn.statistics import ClassStatistics, StatisticsKind
from cl_lightning.nn.weight_set import ModuleBank


class HasTaskModules(Protocol):
    backbone: Backbone
    task_modules: ModuleBank
    tasks: list[Task]

    def query(self, images: Tensor) -> Tensor: ...


class TaskInference(BoundaryCallback):
    """Learns a router that picks each image's task, in place of the method's keys.

    Wang et al., "Hierarchical Decomposition of Prompt-Based Continual Learning", NeurIPS 2023.
    The router scores classes from the unprompted feature. It trains on the task's images, and then
    on pseudo-features of all classes so far.

    Args:
        branch: The router's residual branch. "mlp": one hidden layer. "deep": two, as for
            5-datasets. "none": the router is a linear layer.
        image_epochs: Epochs on the task's images. With 0, the router learns from replay alone.
        image_lr: Adam's learning rate on images.
        clip_norm: The limit on the gradient's L2 norm, on images.
        statistics: How a class's unprompted features are modelled, as in `ClassifierAlignment`.
        centroids: The clusters per class, for "multi_centroid".
        epochs: Epochs of replay.
        lr: SGD's learning rate in the first epoch of replay.
        batch_size: Pseudo-features in a step, on all devices together.
        rank: The directions per class, for "low_rank".
    """

    needs = HasTaskModules
    # The router finds a task by its classes, which domains share.
    scenarios = ("class", "task")
    router: Router

    def __init__(
        self,
        branch: RouterBranch = "mlp",
        image_epochs: Whole = 20,
        image_lr: Positive = 4.6875e-5,
        clip_norm: Positive | None = 1.0,
        statistics: StatisticsKind = "multi_centroid",
        centroids: Size = 10,
        epochs: Whole = 30,
        lr: Positive = 4.6875e-4,
        batch_size: BatchSize = 24,
        rank: Size = 64,
    ) -> None:
        super().__init__()
        if not image_epochs and not epochs:
            raise UserError("With image_epochs 0 and epochs 0, the router would never learn.")
        self.branch = branch
        self.image_epochs = image_epochs
        self.image_lr = image_lr
        self.clip_norm = clip_norm
        self.statistics = ClassStatistics(statistics, centroids, rank)
        self.epochs = epochs
        self.lr = lr
        self.batch_size = batch_size
        self._task_of_class: list[int] = []

    def add_task(self, method: HasTaskModules, task: Task) -> None:
        if task.index == 0:
            self.router = Router(method.backbone.width, self.branch)
        self.router.head.add_rows(task.classes)
        self.statistics.add_classes(task.classes, method.backbone.width)
        self._task_of_class += [task.index] * len(task.classes)

    def on_task_end(self, method: HasTaskModules, boundary: Boundary) -> None:
        self.statistics.fit(boundary, method.query)

    def stages(self, method: HasTaskModules, task: Task) -> list[Stage]:
        return [self._image_stage(method, task), self._replay_stage(method, task)]

    def _image_stage(self, method: HasTaskModules, task: Task) -> Stage:
        """Train r on u(x) of the task's images, with the loss limited to the task's classes."""
        head = self.router.head

        def loss(batch: Batch) -> Tensor:
            logits = self.router(method.query(batch.inputs))
            return head.loss(logits, batch.labels, task.classes)

        return Stage(
            "router",
            self.image_epochs,
            groups={"all": self.router.trunk_parameters() + head.parameters_of(task.classes)},
            recipe=Recipe(torch.optim.Adam, lr=self.image_lr, clip_norm=self.clip_norm),
            loss=loss,
            queries=True,
        )

    def _replay_stage(self, method: HasTaskModules, task: Task) -> Stage:
        """Train all of r on pseudo-features. An epoch has a step for each old class."""
        return replay_stage(
            "router_replay",
            self.router,
            self.router.parameters(),
            self.statistics,
            epochs=self.epochs,
            steps=len(class_names_of(method.tasks[: task.index])),
            batch_size=self.batch_size,
            lr=self.lr,
        )

    def class_logits(self, queries: Tensor) -> Tensor:
        """Return r(u), [N, D] → [N, C]."""
        return self.router(queries)

    def route(self, queries: Tensor) -> Tensor:
        """Return î = task(argmax r(u)), [N, D] → [N]."""
        tasks = torch.tensor(self._task_of_class, device=queries.device)
        return tasks[self.router(queries).argmax(1)]
