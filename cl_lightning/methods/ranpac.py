"""RanPAC."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.core.batch import Batch
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.settings import NonNegativeFloat, PositiveFloat, PositiveInt, ShareBelowOne
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Task
from cl_lightning.methods.bases.method import Callbacks, Method
from cl_lightning.nn.attachments.bottleneck import Bottleneck
from cl_lightning.nn.ridge import best_ridge, random_features, solve
from cl_lightning.nn.routing.keys import cosines
from cl_lightning.nn.schedules import half_cosine
from cl_lightning.nn.weight_set import WeightSet

logger = logging.getLogger(__name__)

_SCORE_TEMPERATURE = 0.1
#: Images whose random features are held at once, and the most on which λ is chosen.
_CHUNK = 8192


class RanPAC(Method):
    """Ridge regression on random projections of a feature that only the first task adapts.

    McDonnell et al., "RanPAC: Random Projections and Pre-trained Models for Continual Learning",
    NeurIPS 2023.

    Args:
        projection_size: M, the number of random features. The state holds M² numbers.
        ridge: λ. If null, each task chooses it on a fifth of its own training images.
        adapt: Train an adapter on the first task (the paper's phase 1).
        bottleneck: The adapter's width.
        dropout: The dropout inside it.
        epochs: Its epochs. If null, 20.
        lr: SGD's learning rate in the first epoch.
        weight_decay: The decay of all that trains.
    """

    scenarios = ("class", "domain", "task")
    #: W [D, M], G [M, M], C and W_o [M, classes], and the λ of the latest task.
    projection: Tensor
    gram: Tensor
    sums: Tensor
    readout: Tensor
    chosen_ridge: Tensor

    def __init__(
        self,
        backbone: str = "vit_base_patch16_224.augreg_in21k",
        projection_size: PositiveInt = 10_000,
        ridge: PositiveFloat | None = None,
        adapt: bool = True,
        bottleneck: PositiveInt = 64,
        dropout: ShareBelowOne = 0.1,
        epochs: PositiveInt | None = None,
        lr: PositiveFloat = 0.01,
        weight_decay: NonNegativeFloat = 5e-4,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(backbone, callbacks)
        if epochs is not None and not adapt:
            logger.warning("Without adaptation RanPAC trains nothing: model.epochs has no effect.")
        self.ridge, self.dropout, self.epochs = ridge, dropout, epochs or 20
        self.sgd = partial(torch.optim.SGD, lr=lr, momentum=0.9, weight_decay=weight_decay)
        width, size = self.backbone.width, projection_size
        self.register_buffer("projection", torch.randn(width, size))
        self.register_buffer("gram", torch.zeros(size, size))
        self.register_buffer("sums", torch.zeros(size, 0))
        self.register_buffer("readout", torch.zeros(size, 0))
        self.register_buffer("chosen_ridge", torch.zeros(()))
        # AdaptFormer's adapter (Chen et al., NeurIPS 2022).
        self.kind = Bottleneck(bottleneck, reads="before_norm", scale=0.1, dropout=dropout)
        self.adapter = WeightSet(self.kind.fresh(self.backbone)) if adapt else None

    def add_task(self, task: Task) -> None:
        new = len(self.class_names) - self.sums.shape[1]
        self.sums, self.readout = F.pad(self.sums, (0, new)), F.pad(self.readout, (0, new))
        if self.adapter and not task.index:
            # A cosine classifier, which only the adaptation uses.
            self.first_rows = nn.Parameter(nn.Linear(self.backbone.width, new).weight)
            self.first_scale = nn.Parameter(torch.ones(()))

    def planned_epochs(self, task: Task) -> int:
        return self.epochs if self.adapter and not task.index else 0

    def stages(self, task: Task) -> list[Stage]:
        if task.index or not self.adapter:
            return []
        trained = [*self.adapter.parameters(), self.first_rows, self.first_scale]
        schedule = half_cosine(self.epochs)
        return [Stage("train", self.epochs, trained, self.sgd, self.loss, schedule=schedule)]

    def loss(self, batch: Batch) -> Tensor:
        logits = self.first_scale * cosines(self.features(batch.inputs), self.first_rows)
        return F.cross_entropy(logits, batch.labels, reduction="none")

    def on_task_end(self, boundary: Boundary) -> None:
        features, labels = boundary.collect(self.features, "class features")
        order = torch.randperm(len(labels))
        [state] = boundary.map(self._updated, [(features[order], labels[order])], "regression")
        for name, tensor in state.items():
            self.get_buffer(name).copy_(tensor)

    def _updated(self, images: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        """Add shuffled features and their labels to G and C, and solve for W_o."""
        projection, gram, sums = (x.double() for x in (self.projection, self.gram, self.sums))
        ridge = self.ridge
        for features, labels in zip(
            *(x.to(self.device).split(_CHUNK) for x in images), strict=True
        ):
            hidden = random_features(features, projection)
            targets = F.one_hot(labels, sums.shape[1]).double()
            ridge = ridge or best_ridge(hidden, targets)
            gram.addmm_(hidden.T, hidden)
            sums.addmm_(hidden.T, targets)
        assert ridge is not None
        state = {"gram": gram, "sums": sums, "readout": solve(gram, sums, ridge)}
        return {k: x.float().cpu() for k, x in state.items()} | {
            "chosen_ridge": torch.tensor(ridge)
        }

    def features(self, images: Tensor) -> Tensor:
        if not self.adapter:
            return self.backbone(images)
        tensors = self.adapter.tensors()
        adapter = (self.kind if self.training else replace(self.kind, dropout=0.0)).using(tensors)
        return self.backbone.kept_under(tensors, images, partial(self.backbone, images, adapter))

    def forward(self, images: Tensor) -> Tensor:
        features = self.features(images)
        # The weights are large and cancel each other, which half precision would not survive.
        with torch.autocast(images.device.type, enabled=False):
            return random_features(features, self.projection) @ self.readout

    def confidences(self, logits: Tensor) -> Tensor:
        # The scores aim at 0 and 1, so a plain softmax would be nearly uniform.
        return (logits / _SCORE_TEMPERATURE).softmax(1)

    def diagnostics(self) -> dict[str, Any]:
        return {"ridge": float(f"{self.chosen_ridge:.6g}")}
