"""Classifier alignment in closed form."""

from functools import partial

import torch

from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.callbacks.classifier_alignment import HasHeadOnFeatures
from cl_lightning.callbacks.head_restart import HeadRestart
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.settings import Positive
from cl_lightning.core.task import Task
from cl_lightning.readouts.drift import Drift
from cl_lightning.readouts.means import Discriminant


class LinearDiscriminant(BoundaryCallback):
    """Sets the head to the linear discriminant of all classes so far, after each task.

    It does the job of `ClassifierAlignment` with one covariance for all classes, which a few
    images a class estimate far better than one each, and it needs no replay.

    Args:
        shrinkage: What is added to each variance, as a multiple of their mean.
        drift_ridge: For a method that changes old classes' features. If given, each task fits a
            linear map from its images' features before it to those after it, and the old classes
            follow that map. This is its pull towards the identity, counted in images. It costs a
            pass over each task.
        restart: Put the trained head back when the next task starts, so that the method trains as
            it would without this callback. Callbacks ahead of this one still start from the
            discriminant.
    """

    needs = HasHeadOnFeatures

    def __init__(
        self, shrinkage: Positive = 1.0, drift_ridge: Positive | None = None, restart: bool = False
    ) -> None:
        super().__init__()
        self.readout = Discriminant(shrinkage)
        self.drift = Drift(drift_ridge) if drift_ridge else None
        self.kept_head = HeadRestart() if restart else None

    def add_task(self, method: HasHeadOnFeatures, task: Task) -> None:
        self.readout.begin_task(task, method.feature_width)
        if self.drift:
            self.drift.begin_task(method.feature_width)
        if self.kept_head:
            self.kept_head.grow(method.head)

    def on_task_start(self, method: HasHeadOnFeatures, boundary: Boundary) -> None:
        if self.kept_head:
            self.kept_head.restore(method.head)
        if self.drift and boundary.task.index:
            # The old classes were learned under what served the task before this one.
            features = partial(method.task_features, task=method.tasks[-2])
            self.drift.remember(boundary.collect(features, "features before the task")[0])

    def on_task_end(self, method: HasHeadOnFeatures, boundary: Boundary) -> None:
        task_features = partial(method.task_features, task=boundary.task)
        features, labels = boundary.collect(task_features, "class features")
        if self.drift:
            self.drift.carry(self.readout, boundary, features)
        self.readout.learn(boundary, features, labels)
        if self.kept_head:
            self.kept_head.keep(method.head)
        # From one rank, since processors of different kinds solve to different last bits.
        solution = (self.readout.weights.cpu(), self.readout.biases.cpu())
        [(weights, biases)] = boundary.map(lambda same: same, [solution], "discriminant")
        head = method.head
        for block, classes in enumerate(torch.tensor(head.row_classes).split(head.block_sizes)):
            head.weights[block].copy_(weights[classes])
            head.biases[block].copy_(biases[classes])
