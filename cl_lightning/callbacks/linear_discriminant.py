"""Classifier alignment in closed form."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.callbacks.classifier_alignment import HasHeadOnFeatures
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.settings import PositiveFloat
from cl_lightning.core.task import Task, class_names_of
from cl_lightning.nn.prototypes import discriminant, merged_moments


class LinearDiscriminant(BoundaryCallback):
    """Sets the head to the linear discriminant of all classes so far, after each task.

    It does the job of `ClassifierAlignment` with one covariance for all classes, which a few
    images a class estimate far better than one each, and it needs no replay.

    Args:
        shrinkage: What is added to each variance, as a multiple of their mean.
    """

    needs = HasHeadOnFeatures
    #: Each class's mean feature [C, D] and its images [C], and Σ (f − μ)(f − μ)ᵀ over all, [D, D].
    means: Tensor
    counts: Tensor
    scatter: Tensor

    def __init__(self, shrinkage: PositiveFloat = 1.0) -> None:
        super().__init__()
        self.shrinkage = shrinkage

    def add_task(self, method: HasHeadOnFeatures, task: Task) -> None:
        if not task.index:
            width = method.backbone.width
            self.register_buffer("means", torch.zeros(0, width))
            self.register_buffer("counts", torch.zeros(0, dtype=torch.int64))
            self.register_buffer("scatter", torch.zeros(width, width))
        new = len(class_names_of(method.tasks)) - len(self.counts)
        self.means, self.counts = F.pad(self.means, (0, 0, 0, new)), F.pad(self.counts, (0, new))

    def on_task_end(self, method: HasHeadOnFeatures, boundary: Boundary) -> None:
        found = boundary.collect(
            partial(method.task_features, task=boundary.task), "class features"
        )
        state = self.means, self.counts, self.scatter

        def fit(images: tuple[Tensor, Tensor]) -> tuple[Tensor, ...]:
            means, counts, scatter = (x.cpu() for x in state)
            moments = merged_moments(means, counts, scatter, *images)
            return *moments, *discriminant(*moments, self.shrinkage)

        [(*moments, weights, biases)] = boundary.map(fit, [found], "discriminant")
        head = method.head
        rows = [x[head.row_classes].split(head.block_sizes) for x in (weights, biases)]
        targets = [*state, *head.weights, *head.biases]
        for target, value in zip(targets, [*moments, *rows[0], *rows[1]], strict=True):
            target.copy_(value.to(target.dtype))
