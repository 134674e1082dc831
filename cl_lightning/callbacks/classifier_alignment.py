"""Classifier alignment, which HiDe-Prompt calls task-adaptive prediction."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, ClassVar, Protocol

from torch import Tensor, nn

from cl_lightning.backbone.vit import Backbone
from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.callbacks.head_restart import HeadRestart
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.settings import BatchSize, Fraction, NonNegative, Positive, Size, Whole
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Task, class_names_of
from cl_lightning.nn.head import GrowingHead, normalized_logits
from cl_lightning.nn.replay import replay_stage
from cl_lightning.nn.statistics import ClassStatistics, StatisticsKind


class HasHeadOnFeatures(Protocol):
    backbone: Backbone
    head: GrowingHead
    tasks: list[Task]
    feature_width: int

    def task_features(self, images: Tensor, task: Task) -> Tensor: ...


class ClassifierAlignment(BoundaryCallback):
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

    needs: ClassVar[type] = HasHeadOnFeatures

    def __init__(
        self,
        statistics: StatisticsKind = "multi_centroid",
        centroids: Size = 10,
        epochs: Whole = 30,
        lr: Positive = 0.005,
        batch_size: BatchSize = 120,
        weight_decay: NonNegative = 0.0,
        logit_norm: Positive | None = None,
        mean_shrink: Fraction = 0.0,
        restart: bool = False,
        rank: Size = 64,
        first_task: bool = False,
    ) -> None:
        super().__init__()
        self.statistics = ClassStatistics(statistics, centroids, rank)
        self.epochs = epochs
        self.lr = lr
        self.batch_size = batch_size
        self.weight_decay = weight_decay
        self.logit_norm = logit_norm
        self.mean_shrink = mean_shrink
        self.restart = restart
        self.first_task = first_task
        if restart:
            self.kept_head = HeadRestart()

    def add_task(self, method: HasHeadOnFeatures, task: Task) -> None:
        self.statistics.add_classes(task.classes, method.feature_width)
        if self.restart:
            self.kept_head.grow(method.head)

    def on_task_start(self, method: HasHeadOnFeatures, boundary: Boundary) -> None:
        if self.restart:
            self.kept_head.restore(method.head)

    def on_task_end(self, method: HasHeadOnFeatures, boundary: Boundary) -> None:
        self.statistics.fit(boundary, partial(method.task_features, task=boundary.task))
        if self.restart:
            self.kept_head.keep(method.head)

    def stages(self, method: HasHeadOnFeatures, task: Task) -> list[Stage]:
        tasks = [*method.tasks[: task.index], task]
        stage = replay_stage(
            "align",
            partial(self.logits, method),
            self.aligned_parameters(method),
            self.statistics,
            epochs=self.epochs,
            steps=self.steps_per_epoch(tasks),
            batch_size=self.batch_size,
            lr=self.lr,
            weight_decay=self.weight_decay,
            mean_scales=self._mean_scales(tasks),
        )
        return [stage]

    def logits(self, method: Any, features: Tensor) -> Tensor:
        """Score pseudo-features as the loss sees them, [N, D] → [N, C]."""
        logits = method.head(features)
        if self.logit_norm:
            logits = normalized_logits(logits, method.head.block_sizes) / self.logit_norm
        return method.head.class_logits(logits)

    def aligned_parameters(self, method: Any) -> Iterable[nn.Parameter]:
        """Return what the alignment trains."""
        return method.head.parameters()

    def steps_per_epoch(self, tasks: Sequence[Task]) -> int:
        """Return the number of old classes, or of the first task's if that is aligned too."""
        if len(tasks) == 1 and self.first_task:
            return len(class_names_of(tasks))
        return len(class_names_of(tasks[:-1]))

    def _mean_scales(self, tasks: Sequence[Task]) -> Tensor | None:
        """Return SLCA's 1 − shrink · (T − t) / T for each slot of task t = 1 … T."""
        if not self.mean_shrink:
            return None
        ages = []
        for task in tasks:
            ages += [1 - (task.index + 1) / len(tasks)] * len(task.classes)
        scales = 1 - self.mean_shrink * self.statistics.means.new_tensor(ages)
        return scales.repeat_interleave(self.statistics.slots)
