"""The nearest-mean baseline."""

import logging

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_lightning.backbone.loading.names import DEFAULT_BACKBONE
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.task import Task
from cl_lightning.methods.bases.method import Callbacks, Method
from cl_lightning.nn.prototypes import class_sums, nearest_mean_scores

logger = logging.getLogger(__name__)

_COSINE_TEMPERATURE = 0.05


class NME(Method):
    """NME-seq: picks the nearest class mean of the frozen feature, and trains nothing.

    A baseline of Kurniawan et al., AAAI 2024. A class that returns in a new domain keeps one mean,
    in which every image counts alike.

    Args:
        epochs: Has no effect. Accepted so that one command line fits all methods.
    """

    scenarios = ("class", "domain", "task")
    means: Tensor
    counts: Tensor

    def __init__(
        self,
        backbone: str = DEFAULT_BACKBONE,
        epochs: int | None = None,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(backbone, callbacks)
        if epochs is not None:
            logger.warning("NME trains nothing, so model.epochs has no effect.")
        self.register_buffer("means", torch.zeros(0, self.backbone.width))
        self.register_buffer("counts", torch.zeros(0, dtype=torch.int64))

    def add_task(self, task: Task) -> None:
        new = len(self.class_names) - len(self.counts)
        self.means = F.pad(self.means, (0, 0, 0, new))
        self.counts = F.pad(self.counts, (0, new))

    def on_task_end(self, boundary: Boundary) -> None:
        sums, counts = class_sums(boundary, self.features, self.backbone.width)
        rows = slice(len(counts))
        sums += self.means[rows].cpu().double() * self.counts[rows, None].cpu()
        counts += self.counts[rows].cpu()
        self.means[rows].copy_((sums / counts[:, None].clamp(min=1)).float())
        self.counts[rows].copy_(counts.long())

    def forward(self, images: Tensor) -> Tensor:
        return nearest_mean_scores(self.features(images), self.means)

    def confidences(self, logits: Tensor) -> Tensor:
        # −d² / 2 is the cosine, less 1. A plain softmax of such small scores is nearly uniform.
        return (-logits.square() / (2 * _COSINE_TEMPERATURE)).softmax(1)
