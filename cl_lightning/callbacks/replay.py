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
        tasks: Sequence[Task],
        weight_decay: float = 0.0,
        mean_scales: Tensor | None = None,
    ) -> Stage:
        """Train on draws from all classes. An epoch has a step for each class of `tasks`."""
        steps = len(class_names_of(tasks))
        draw = partial(self.statistics.batches, steps, self.batch_size, mean_scales=mean_scales)
        return Stage(
            name,
            self.epochs if steps else 0,
            {"all": parameters},
            cosine_sgd(self.lr, weight_decay),
            lambda x: F.cross_entropy(classifier(x.inputs), x.labels, reduction="none"),
            SampledData(steps, draw),
        )

    def mean_scales(self, tasks: Sequence[Task], shrink: float) -> Tensor | None:
        """Return 1 − shrink · (T − t) / T for each slot of task t = 1 … T."""
        if not shrink:
            return None
        ages = [1 - (x.index + 1) / len(tasks) for x in tasks for _ in x.classes]
        scales = 1 - shrink * self.statistics.means.new_tensor(ages)
        return scales.repeat_interleave(self.statistics.slots)
