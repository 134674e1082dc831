"""Methods that adapt the backbone on the first task, and then only fit a readout."""

from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.core.recipe import Recipe, cosine_sgd
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Batch, Task
from cl_lightning.methods.bases.method import Callbacks
from cl_lightning.methods.bases.readout_method import ReadoutMethod
from cl_lightning.nn.attachments.bottleneck import Bottleneck, adapted
from cl_lightning.nn.head import CosineHead
from cl_lightning.nn.weight_set import WeightSet
from cl_lightning.readouts.base import Readout


class FirstTaskMethod(ReadoutMethod):
    """Trains one adapter on the first task, under a cosine head that nothing else uses.

    Args:
        classifier: The readout that learns every task.
        kind: The adapter.
        adapt: If false, there is no adapter, and nothing trains.
    """

    def __init__(
        self,
        backbone: str,
        *,
        classifier: Readout,
        kind: Bottleneck,
        adapt: bool = True,
        epochs: int,
        lr: float,
        weight_decay: float,
        callbacks: Callbacks | None,
    ) -> None:
        super().__init__(backbone, classifier, callbacks)
        self.kind = kind
        self.epochs = epochs
        self.lr = lr
        self.weight_decay = weight_decay
        self.adapter = WeightSet(kind.fresh(self.backbone)) if adapt else None

    def default_recipe(self, task: Task) -> Recipe:
        return cosine_sgd(self.lr, self.weight_decay)

    def add_task(self, task: Task) -> None:
        super().add_task(task)
        if self.adapter and task.index == 0:
            self.cosine_head = CosineHead(learn_scale=True)
            self.cosine_head.add_rows(nn.Linear(self.backbone.width, len(task.classes)).weight)

    def planned_epochs(self, task: Task) -> int:
        return self.epochs if self.adapter and task.index == 0 else 0

    def stages(self, task: Task) -> list[Stage]:
        if task.index > 0 or not self.adapter:
            return []
        groups = {"all": [*self.adapter.parameters(), *self.cosine_head.parameters_of(0)]}
        loss = partial(self.loss, task=task)
        return [Stage("train", self.epochs, groups, self.default_recipe(task), loss)]

    def loss(self, batch: Batch, task: Task) -> Tensor:
        """Return the cross-entropy of σ cos(h, w_c) for the first task's images, [N]."""
        logits = self.cosine_head(self.adapted(batch.inputs))
        return F.cross_entropy(logits, batch.labels, reduction="none")

    def adapted(self, images: Tensor) -> Tensor:
        """Return h(x; A), [N, D]."""
        if not self.adapter:
            return self.backbone(images)
        return adapted(self.backbone, images, self.kind, self.adapter.tensors(), self.training)

    def features(self, images: Tensor) -> Tensor:
        return self.adapted(images)
