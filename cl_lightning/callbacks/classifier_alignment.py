"""Classifier alignment, which HiDe-Prompt calls task-adaptive prediction."""

from typing import Protocol

from torch import Tensor

from cl_lightning.backbone.vit import Backbone
from cl_lightning.callbacks.head_restart import HeadRestart
from cl_lightning.callbacks.replay import ReplayCallback
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.settings import Fraction, NonNegative, Positive
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Task
from cl_lightning.nn.head import GrowingHead, normalized_logits
from cl_lightning.nn.statistics import StatisticsKind


class HasHeadOnFeatures(Protocol):
    backbone: Backbone
    head: GrowingHead
    tasks: list[Task]

    def task_features(self, images: Tensor, task: Task) -> Tensor: ...


class ClassifierAlignment(ReplayCallback):
    """Models each class's features when its task ends, and retrains the head on draws from all.

    Wang et al., "Hierarchical Decomposition of Prompt-Based Continual Learning", NeurIPS 2023.
    `weight_decay` to `restart` are the settings of SLCA (Zhang et al., ICCV 2023).

    Args:
        statistics: "multi_centroid": a diagonal Gaussian for each k-means cluster of a class.
            "covariance": one full Gaussian, D² numbers a class. "variance": its diagonal.
            "low_rank": its strongest directions, and the diagonal of the rest.
        centroids: The clusters per class, for "multi_centroid".
        epochs: Epochs of replay. With 0, the statistics are kept but the head is left alone.
        lr: SGD's learning rate in the first epoch.
        batch_size: Pseudo-features in a step, on all devices together.
        weight_decay: The decay of the head during replay.
        logit_norm: τ. If given, the loss sees the logits divided by τ times their norm.
        mean_shrink: Old means are scaled down by up to this share, the more the older they are.
        restart: Undo the alignment when the next task starts, so that each one starts anew.
        rank: The directions per class, for "low_rank".
        first_task: Align after the first task too, which the papers do not. It helps where that
            task is too short to train the head.
    """

    needs = HasHeadOnFeatures

    def __init__(
        self,
        statistics: StatisticsKind = "multi_centroid",
        centroids: int = 10,
        epochs: int = 30,
        lr: float = 0.005,
        batch_size: int = 120,
        weight_decay: NonNegative = 0.0,
        logit_norm: Positive | None = None,
        mean_shrink: Fraction = 0.0,
        restart: bool = False,
        rank: int = 64,
        first_task: bool = False,
    ) -> None:
        super().__init__(statistics, centroids, epochs, lr, batch_size, rank)
        self.weight_decay, self.logit_norm = weight_decay, logit_norm
        self.mean_shrink, self.restart, self.first_task = mean_shrink, restart, first_task
        if restart:
            self.kept_head = HeadRestart()

    def add_task(self, method: HasHeadOnFeatures, task: Task) -> None:
        self.statistics.add_classes(task.classes, method.backbone.width)
        if self.restart:
            self.kept_head.grow(method.head)

    def on_task_start(self, method: HasHeadOnFeatures, boundary: Boundary) -> None:
        if self.restart:
            self.kept_head.restore(method.head)

    def on_task_end(self, method: HasHeadOnFeatures, boundary: Boundary) -> None:
        self.statistics.fit(boundary, lambda images: method.task_features(images, boundary.task))
        if self.restart:
            self.kept_head.keep(method.head)

    def stages(self, method: HasHeadOnFeatures, task: Task) -> list[Stage]:
        head, old = method.head, method.tasks[: task.index]

        def classifier(features: Tensor) -> Tensor:
            logits = head(features)
            if self.logit_norm:
                logits = normalized_logits(logits, head.block_sizes) / self.logit_norm
            return head.class_logits(logits)

        scales = self.mean_scales([*old, task], self.mean_shrink)
        paced = old or [task] * self.first_task
        return [
            self.replay("align", classifier, head.parameters(), paced, self.weight_decay, scales)
        ]
