"""Classifier alignment, which HiDe-Prompt calls task-adaptive prediction."""

from typing import Protocol

from torch import Tensor

from cl_lightning.backbone.vit import Backbone
from cl_lightning.callbacks.replay import ReplayCallback
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Task
from cl_lightning.nn.head import GrowingHead
from cl_lightning.nn.statistics import StatisticsKind


class HasHeadOnFeatures(Protocol):
    backbone: Backbone
    head: GrowingHead
    tasks: list[Task]

    def task_features(self, images: Tensor, task: Task) -> Tensor: ...


class ClassifierAlignment(ReplayCallback):
    """Models each class's features when its task ends, and retrains the head on draws from all.

    Wang et al., "Hierarchical Decomposition of Prompt-Based Continual Learning", NeurIPS 2023.

    Args:
        statistics: "multi_centroid": a diagonal Gaussian for each k-means cluster of a class.
            "covariance": one full Gaussian, D² numbers a class. "variance": its diagonal.
        centroids: The clusters per class, for "multi_centroid".
        epochs: Epochs of replay. With 0, the statistics are kept but the head is left alone.
        lr: SGD's learning rate in the first epoch.
        batch_size: Pseudo-features in a step, on all devices together.
    """

    needs = HasHeadOnFeatures

    def __init__(
        self,
        statistics: StatisticsKind = "multi_centroid",
        centroids: int = 10,
        epochs: int = 30,
        lr: float = 0.005,
        batch_size: int = 120,
    ) -> None:
        super().__init__(statistics, centroids, epochs, lr, batch_size)

    def add_task(self, method: HasHeadOnFeatures, task: Task) -> None:
        self.statistics.add_classes(task.classes, method.backbone.width)

    def on_task_end(self, method: HasHeadOnFeatures, boundary: Boundary) -> None:
        self.statistics.fit(boundary, lambda images: method.task_features(images, boundary.task))

    def stages(self, method: HasHeadOnFeatures, task: Task) -> list[Stage]:
        head, old = method.head, method.tasks[: task.index]
        return [self.replay("align", lambda x: head.class_logits(head(x)), head.parameters(), old)]
