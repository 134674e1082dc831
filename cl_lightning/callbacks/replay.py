"""Retraining a classifier on pseudo-features: what HiDe-Prompt's TII and TAP share."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.core.recipe import cosine_sgd
from cl_lightning.core.settings import BatchSize, Positive, Size, Whole
from cl_lightning.core.stage import SampledData, Stage
from cl_lightning.core.task import Task, class_names_of
from cl_lightning.nn.statistics import ClassStatistics, StatisticsKind


class ReplayCallback(BoundaryCallback):
    """Keeps class statistics, and builds the stage that replays them."""

    def __init__(
        self,
        statistics: StatisticsKind,
        centroids: Size,
        epochs: Whole,
        lr: Positive,
        batch_size: BatchSize,
        rank: Size = 64,
    ) -> None:
        super().__init__()
        self.statistics = ClassStatistics(statistics, centroids, rank)
        self.epochs = epochs
        self.lr = lr
        self.batch_size = batch_size

    def replay(
        self,
        name: str,
        classifier: Callable[[Tensor], Tensor],
        parameters: Iterable[nn.Parameter],
        old_tasks: Sequence[Task],
        weight_decay: float = 0.0,
        mean_scales: Tensor | None = None,
    ) -> Stage:
        """Train on draws from all classes so far. An epoch has a step for each old class."""
        steps = len(class_names_of(old_tasks))
        draw = partial(self.statistics.batches, steps, self.batch_size, mean_scales=mean_scales)
        return Stage.from_recipe(
            name,
            self.epochs if steps else 0,
            {"all": parameters},
            cosine_sgd(self.lr, weight_decay),
            lambda x: F.cross_entropy(classifier(x.inputs), x.labels, reduction="none"),
            SampledData(steps, draw),
        )
