"""RanPAC."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.core.recipe import cosine_sgd
from cl_lightning.core.settings import Count, Fraction, NonNegative, Positive, Size
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Batch, Task
from cl_lightning.methods.bases.method import Callbacks
from cl_lightning.methods.bases.readout_method import ReadoutMethod
from cl_lightning.methods.bases.released_losses import BATCH_ALONE
from cl_lightning.nn.attachments.bottleneck import Bottleneck
from cl_lightning.nn.routing.keys import cosines
from cl_lightning.nn.weight_set import WeightSet
from cl_lightning.readouts.ridge import ProjectionSize, Ridge

logger = logging.getLogger(__name__)

_SCORE_TEMPERATURE = 0.1


class RanPAC(ReadoutMethod):
    """Ridge regression on random projections of a feature that only the first task adapts.

    McDonnell et al., "RanPAC: Random Projections and Pre-trained Models for Continual Learning",
    NeurIPS 2023.

    Args:
        projection_size: M, the number of random features. The state holds M² numbers.
        ridge: λ. If null, each task chooses it on a fifth of its own training images; a small
            task, only near the mean ‖h‖².
        adapt: Train an adapter on the first task (the paper's phase 1).
        bottleneck: The adapter's width.
        dropout: The dropout inside it.
        epochs: Its epochs. If null, 20.
        lr: SGD's learning rate in the first epoch.
        weight_decay: The decay of all that trains.
    """

    released_loss = BATCH_ALONE

    def __init__(
        self,
        backbone: str = "vit_base_patch16_224.augreg_in21k",
        projection_size: ProjectionSize = 10_000,
        ridge: Positive | None = None,
        adapt: bool = True,
        bottleneck: Size = 64,
        dropout: Fraction = 0.1,
        epochs: Count | None = None,
        lr: Positive = 0.01,
        weight_decay: NonNegative = 5e-4,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(backbone, Ridge(projection_size, ridge), callbacks)
        if epochs is not None and not adapt:
            logger.warning("Without adaptation RanPAC trains nothing: model.epochs has no effect.")
        self.epochs = epochs or 20
        self.sgd = cosine_sgd(lr, weight_decay)
        # AdaptFormer's adapter (Chen et al., NeurIPS 2022).
        self.kind = Bottleneck(bottleneck, reads="before_norm", scale=0.1, dropout=dropout)
        self.adapter = WeightSet(self.kind.fresh(self.backbone)) if adapt else None

    def add_task(self, task: Task) -> None:
        super().add_task(task)
        if self.adapter and not task.index:
            # A cosine classifier, which only the adaptation uses.
            self.first_rows = nn.Parameter(nn.Linear(self.backbone.width, len(task.classes)).weight)
            self.first_scale = nn.Parameter(torch.ones(()))

    def planned_epochs(self, task: Task) -> int:
        return self.epochs if self.adapter and not task.index else 0

    def stages(self, task: Task) -> list[Stage]:
        if task.index or not self.adapter:
            return []
        trained = [*self.adapter.parameters(), self.first_rows, self.first_scale]
        loss = partial(self.loss, task=task)
        return [Stage.from_recipe("train", self.epochs, {"all": trained}, self.sgd, loss)]

    def loss(self, batch: Batch, task: Task) -> Tensor:
        logits = self.first_scale * cosines(self.features(batch.inputs), self.first_rows)
        return F.cross_entropy(logits, batch.labels, reduction="none")

    def features(self, images: Tensor) -> Tensor:
        if not self.adapter:
            return self.backbone(images)
        tensors = self.adapter.tensors()
        adapter = (self.kind if self.training else replace(self.kind, dropout=0.0)).using(tensors)
        return self.backbone.kept_under(tensors, images, partial(self.backbone, images, adapter))

    def confidences(self, logits: Tensor) -> Tensor:
        # The scores aim at 0 and 1, so a plain softmax would be nearly uniform.
        return (logits / _SCORE_TEMPERATURE).softmax(1)

    def diagnostics(self) -> dict[str, Any]:
        return {"ridge": float(f"{self.chosen_ridge:.6g}")}
