"""A linear classifier that learns from draws of each class's Gaussians."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.core.settings import BatchSize, Count, Positive, Size
from cl_lightning.core.stage import SampledData, Stage
from cl_lightning.core.task import Batch, Task
from cl_lightning.nn.replay import replay_stage
from cl_lightning.nn.statistics import ClassStatistics, StatisticsKind
from cl_lightning.readouts.base import Readout


class GaussianAlignment(Readout):
    """What `ClassifierAlignment` does to a method's head, done to a head of its own.

    Args:
        statistics: How a class is modelled, as in `ClassifierAlignment`.
        centroids: The clusters per class, for "multi_centroid".
        epochs: Epochs after each task. An epoch has a step for each class so far.
        lr: SGD's learning rate in the first epoch.
        batch_size: Pseudo-features in a step.
        rank: The directions per class, for "low_rank".
    """

    weights: Tensor
    biases: Tensor

    def __init__(
        self,
        statistics: StatisticsKind = "multi_centroid",
        centroids: Size = 10,
        epochs: Count = 30,
        lr: Positive = 0.005,
        batch_size: BatchSize = 120,
        rank: Size = 64,
    ) -> None:
        super().__init__()
        self.statistics = ClassStatistics(statistics, centroids, rank)
        self.epochs = epochs
        self.lr = lr
        self.batch_size = batch_size

    def add_task(self, task: Task) -> None:
        self.statistics.add_classes(task.classes, self.width)
        self.grow("weights", self.classes, self.width)
        self.grow("biases", self.classes)

    @torch.enable_grad()
    def fit(self, features: Tensor, labels: Tensor) -> None:
        self.statistics.fill(self.tasks[-1].classes, features.cpu(), labels.cpu(), map)
        # These share their memory with the buffers, so training them trains the readout.
        weights, biases = nn.Parameter(self.weights), nn.Parameter(self.biases)
        stage = replay_stage(
            "align",
            partial(F.linear, weight=weights, bias=biases),
            [weights, biases],
            self.statistics,
            epochs=self.epochs,
            steps=self.classes,
            batch_size=self.batch_size,
            lr=self.lr,
        )
        _train_alone(stage)

    def scores(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weights, self.biases)


def _train_alone(stage: Stage) -> None:
    """Run a stage on sampled data without a trainer, since a readout is fitted on one rank."""
    assert isinstance(stage.data, SampledData) and stage.schedule
    optimizer = stage.build_optimizer()
    [group] = optimizer.param_groups
    base_rate = group["lr"]
    for epoch in range(stage.epochs):
        group["lr"] = stage.schedule(epoch, base_rate)
        for features, labels in stage.data.draw(torch.default_generator):
            batch = Batch(features, labels, features.new_ones(len(labels)), len(labels))
            optimizer.zero_grad()
            stage.loss(batch).mean().backward()
            optimizer.step()
