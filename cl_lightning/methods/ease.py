"""EASE."""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.core.boundary import Boundary
from cl_lightning.core.recipe import Recipe, cosine_sgd
from cl_lightning.core.settings import Count, Fraction, NonNegative, Positive, Size
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Batch, Task
from cl_lightning.core.tensors import constant
from cl_lightning.methods.bases.method import Callbacks, Method, within
from cl_lightning.nn.attachments.bottleneck import adapted, adaptformer
from cl_lightning.nn.head import CosineHead, cosine_confidences, local_labels
from cl_lightning.nn.routing.keys import cosines
from cl_lightning.nn.statistics import class_means
from cl_lightning.nn.weight_set import ModuleBank


def completed(prototypes: Tensor, owners: Sequence[int]) -> Tensor:
    """Fill in P[c, j] of [C, T, D] for each adapter j that came after class c's task, `owners[c]`.

    It is the mean of the classes measured under j, weighted by the softmax of their cosines to c
    under c's own adapter.
    """
    filled, tasks = prototypes.clone(), torch.tensor(owners)
    for j in range(1, prototypes.shape[1]):
        measured = prototypes[tasks >= j]
        for i in range(j):
            weights = cosines(prototypes[tasks == i, i], measured[:, i]).softmax(1)
            filled[tasks == i, j] = weights @ measured[:, j]
    return filled


class EASE(Method):
    """An adapter for each task, and class means under all of them, of which old ones are inferred.

    Zhou et al., "Expandable Subspace Ensemble for Pre-Trained Model-Based Class-Incremental
    Learning", CVPR 2024.

    Args:
        alpha: α, the weight of the other adapters together, against 1 for a class's own.
        bottleneck: An adapter's width.
        dropout: The dropout inside it.
        epochs: Epochs per task.
        lr: SGD's learning rate in the first epoch.
        weight_decay: The decay of all that trains.
    """

    scenarios = ("class", "task")
    #: P[c, j], the mean of class c under adapter j, [C, T, D].
    prototypes: Tensor

    def __init__(
        self,
        backbone: str = "vit_base_patch16_224.augreg_in21k",
        *,
        alpha: NonNegative = 0.1,
        bottleneck: Size = 64,
        dropout: Fraction = 0.1,
        epochs: Count = 20,
        lr: Positive = 0.025,
        weight_decay: NonNegative = 5e-4,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(backbone, callbacks)
        self.alpha = alpha
        self.epochs = epochs
        self.lr = lr
        self.weight_decay = weight_decay
        self.kind = adaptformer(bottleneck, dropout)
        self.adapters = ModuleBank()
        self.register_buffer("prototypes", torch.zeros(0, 0, self.backbone.width))

    @property
    def owners(self) -> list[int]:
        """The task of each class."""
        return [task.index for task in self.tasks for _ in task.classes]

    def default_recipe(self, task: Task) -> Recipe:
        return cosine_sgd(self.lr, self.weight_decay)

    def add_task(self, task: Task) -> None:
        self.adapters.append(self.kind.fresh(self.backbone))
        self.prototypes = F.pad(self.prototypes, (0, 0, 0, 1, 0, len(task.classes)))
        # Only this task's training uses this head.
        self.cosine_head = CosineHead(learn_scale=True)
        self.cosine_head.add_rows(nn.Linear(self.backbone.width, len(task.classes)).weight)

    def stages(self, task: Task) -> list[Stage]:
        trained = [*self.adapters[task.index].values(), *self.cosine_head.parameters_of(0)]
        loss = partial(self.loss, task=task)
        return [Stage("train", self.epochs, {"all": trained}, self.default_recipe(task), loss)]

    def predicts_during(self, stage: Stage) -> bool:
        return False

    def loss(self, batch: Batch, task: Task) -> Tensor:
        logits = self.cosine_head(self.adapted(batch.inputs, task.index))
        return F.cross_entropy(logits, local_labels(batch.labels, task.classes), reduction="none")

    def on_task_end(self, boundary: Boundary) -> None:
        prototypes, classes = self.prototypes.cpu(), boundary.task.classes
        features, labels = boundary.collect(self.subspaces, "class features")
        prototypes[list(classes)] = class_means(features, labels, classes)
        fill = partial(completed, owners=self.owners)
        [filled] = boundary.map(fill, [prototypes], "prototypes")
        self.prototypes.copy_(filled)

    def adapted(self, images: Tensor, adapter: int) -> Tensor:
        """Return h(x; A_j), [N, D]."""
        return adapted(self.backbone, images, self.kind, self.adapters[adapter], self.training)

    def subspaces(self, images: Tensor) -> Tensor:
        """Return h(x; A_j) for all j, [N, T, D]."""
        return torch.stack([self.adapted(images, j) for j in range(len(self.adapters))], dim=1)

    def features(self, images: Tensor) -> Tensor:
        """Return h(x; A_0), the one subspace in which all classes have been measured."""
        return self.adapted(images, 0)

    def forward(self, images: Tensor) -> Tensor:
        return self.scores(self.subspaces(images))

    def trace(self, images: Tensor, task: Task | None = None) -> dict[str, Tensor]:
        subspaces = self.subspaces(images)
        return {"logits": within(self.scores(subspaces), task), "features": subspaces[:, 0]}

    def scores(self, subspaces: Tensor) -> Tensor:
        """Return z_c = cos under c's own adapter + α · the mean cos under the others, [N, C]."""
        num_tasks = len(self.tasks)
        by_adapter = [cosines(subspaces[:, j], self.prototypes[:, j]) for j in range(num_tasks)]
        is_own = F.one_hot(constant(self.owners, subspaces.device), num_tasks).bool()
        weights = torch.where(is_own, 1.0, self.alpha / max(num_tasks - 1, 1))  # [C, T]
        return (torch.stack(by_adapter, dim=2) * weights).sum(2)

    def confidences(self, logits: Tensor) -> Tensor:
        return cosine_confidences(logits)
