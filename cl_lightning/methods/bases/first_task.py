"""Methods that adapt the backbone on the first task, and then only fit a readout."""

from abc import abstractmethod
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.core.recipe import Recipe
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Batch, Task
from cl_lightning.methods.bases.method import Callbacks
from cl_lightning.methods.bases.readout_method import ReadoutMethod
from cl_lightning.nn.attachments.bottleneck import Bottleneck, adapted
from cl_lightning.nn.routing.keys import cosines
from cl_lightning.nn.weight_set import WeightSet
from cl_lightning.readouts.base import Readout


class FirstTaskMethod(ReadoutMethod):
    """Trains one adapter, if `adapt`, under a cosine head that nothing else uses."""

    def __init__(
        self,
        backbone: str,
        classifier: Readout,
        kind: Bottleneck,
        epochs: int,
        sgd: Recipe,
        callbacks: Callbacks | None,
        adapt: bool = True,
    ) -> None:
        super().__init__(backbone, classifier, callbacks)
        self.kind, self.epochs, self.sgd = kind, epochs, sgd
        self.adapter = WeightSet(kind.fresh(self.backbone)) if adapt else None

    def add_task(self, task: Task) -> None:
        super().add_task(task)
        if self.adapter and not task.index:
            self.first_rows = nn.Parameter(nn.Linear(self.backbone.width, len(task.classes)).weight)
            self.first_scale = nn.Parameter(torch.ones(()))

    def planned_epochs(self, task: Task) -> int:
        return self.epochs if self.adapter and not task.index else 0

    def stages(self, task: Task) -> list[Stage]:
        if task.index or not self.adapter:
            return []
        trained = [*self.adapter.parameters(), self.first_rows, self.first_scale]
        loss = partial(self.loss, task=task)
        return [Stage("train", self.epochs, {"all": trained}, self.sgd, loss)]

    @abstractmethod
    def loss(self, batch: Batch, task: Task) -> Tensor:
        """Return the loss of each of the first task's images, [N]."""

    def cosine_loss(self, features: Tensor, batch: Batch) -> Tensor:
        """Return the cross-entropy of σ cos(h, w_c), [N]."""
        logits = self.first_scale * cosines(features, self.first_rows)
        return F.cross_entropy(logits, batch.labels, reduction="none")

    def adapted(self, images: Tensor) -> Tensor:
        """Return h(x; A), [N, D]."""
        if not self.adapter:
            return self.backbone(images)
        return adapted(self.backbone, images, self.kind, self.adapter.tensors(), self.training)

    def features(self, images: Tensor) -> Tensor:
        return self.adapted(images)
