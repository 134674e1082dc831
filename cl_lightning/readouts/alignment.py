"""A linear classifier that learns from draws of each class's Gaussians."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_lightning.core.recipe import MOMENTUM_SGD, Schedule
from cl_lightning.core.settings import BatchSize, Count, Positive, Size
from cl_lightning.core.task import Task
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
        self.epochs, self.lr, self.batch_size = epochs, lr, batch_size

    def add_task(self, task: Task) -> None:
        self.statistics.add_classes(task.classes, self.width)
        self.grow("weights", self.classes, self.width)
        self.grow("biases", self.classes)

    @torch.enable_grad()
    def fit(self, features: Tensor, labels: Tensor) -> None:
        self.statistics.fill(self.tasks[-1].classes, features.cpu(), labels.cpu(), map)
        weights, biases = (x.detach().requires_grad_() for x in (self.weights, self.biases))
        sgd, generator = MOMENTUM_SGD([weights, biases]), torch.default_generator
        for epoch in range(self.epochs):
            sgd.param_groups[0]["lr"] = Schedule("cosine").rate(self.epochs, epoch, self.lr)
            for draws, targets in self.statistics.batches(self.classes, self.batch_size, generator):
                sgd.zero_grad()
                F.cross_entropy(F.linear(draws, weights, biases), targets).backward()
                sgd.step()

    def scores(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weights, self.biases)
