"""Classifier alignment for a cosine head, as TUNA does it."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from torch import Tensor, nn

from cl_lightning.callbacks.classifier_alignment import ClassifierAlignment
from cl_lightning.core.settings import Fraction, NonNegative
from cl_lightning.core.task import Task, class_names_of
from cl_lightning.nn.head import CosineHead
from cl_lightning.nn.statistics import StatisticsKind


class HasCosineHead(Protocol):
    cosine_head: CosineHead
    tasks: list[Task]
    feature_width: int

    def cosine_logits(self, features: Tensor) -> Tensor: ...

    def task_features(self, images: Tensor, task: Task) -> Tensor: ...


class CosineAlignment(ClassifierAlignment):
    """`ClassifierAlignment` for a cosine head. It runs after each task but the first.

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
        super().__init__(
            statistics=statistics,
            centroids=centroids,
            rank=rank,
            epochs=epochs,
            lr=lr,
            batch_size=batch_size,
            weight_decay=weight_decay,
            mean_shrink=mean_shrink,
        )

    def logits(self, method: HasCosineHead, features: Tensor) -> Tensor:
        return method.cosine_logits(features)

    def aligned_parameters(self, method: HasCosineHead) -> Iterable[nn.Parameter]:
        return method.cosine_head.parameters()

    def steps_per_epoch(self, tasks: Sequence[Task]) -> int:
        return len(class_names_of(tasks)) if len(tasks) > 1 else 0
