"""Classifier alignment for a cosine head, as TUNA does it."""

from typing import Protocol

from torch import Tensor, nn

from cl_lightning.callbacks.replay import ReplayCallback
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.settings import Fraction, NonNegative
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Task
from cl_lightning.nn.statistics import StatisticsKind


class HasCosineHead(Protocol):
    class_rows: nn.ParameterList
    tasks: list[Task]
    feature_width: int

    def cosine_logits(self, features: Tensor) -> Tensor: ...

    def task_features(self, images: Tensor, task: Task) -> Tensor: ...


class CosineAlignment(ReplayCallback):
    """Retrains a cosine head on draws from all classes' Gaussians, after each task but the first.

    Args:
        statistics: How a class is modelled, as in `ClassifierAlignment`.
        centroids: The clusters per class, for "multi_centroid".
        epochs: Epochs of replay. An epoch has a step for each class so far.
        lr: SGD's learning rate in the first epoch.
        batch_size: Pseudo-features in a step, on all devices together.
        weight_decay: The decay of the head during replay.
        mean_shrink: Old means are scaled down by up to this share, the more the older they are.
        rank: The directions per class, for "low_rank".
    """

    needs = HasCosineHead

    def __init__(
        self,
        statistics: StatisticsKind = "covariance",
        centroids: int = 10,
        epochs: int = 30,
        lr: float = 0.005,
        batch_size: int = 80,
        weight_decay: NonNegative = 5e-4,
        mean_shrink: Fraction = 0.0,
        rank: int = 64,
    ) -> None:
        super().__init__(statistics, centroids, epochs, lr, batch_size, rank)
        self.weight_decay, self.mean_shrink = weight_decay, mean_shrink

    def add_task(self, method: HasCosineHead, task: Task) -> None:
        self.statistics.add_classes(task.classes, method.feature_width)

    def on_task_end(self, method: HasCosineHead, boundary: Boundary) -> None:
        self.statistics.fit(boundary, lambda images: method.task_features(images, boundary.task))

    def stages(self, method: HasCosineHead, task: Task) -> list[Stage]:
        tasks, rows = [*method.tasks[: task.index], task], method.class_rows
        scales, paced = self.mean_scales(tasks, self.mean_shrink), tasks if task.index else []
        return [self.replay("align", method.cosine_logits, rows, paced, self.weight_decay, scales)]
