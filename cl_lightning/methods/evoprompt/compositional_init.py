"""EvoPrompt's compositional classifier initialisation (CCI)."""

from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_lightning.backbone.vit import Backbone
from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.errors import UserError
from cl_lightning.core.settings import Count, Positive
from cl_lightning.core.task import Task
from cl_lightning.nn.head import GrowingHead
from cl_lightning.nn.statistics import class_means


class HasLinearHead(Protocol):
    backbone: Backbone
    head: GrowingHead


class CompositionalInit(BoundaryCallback):
    """Starts new head rows as mixtures of the rows of similar old classes.

    Kurniawan et al., "Evolving Parameterized Prompt Memory for Continual Learning", AAAI 2024.

    Args:
        chunk_size: Coordinates that are mixed together. It must divide the backbone's width; 4
            gives the paper's 192 chunks on ViT-B.
        tau: The temperature of the softmax over old classes.
    """

    needs = HasLinearHead
    #: μ, the mean unprompted feature of each head row's class, [rows, D].
    prototypes: Tensor

    def __init__(self, chunk_size: Count = 4, tau: Positive = 0.05) -> None:
        super().__init__()
        self.chunk_size = chunk_size
        self.tau = tau
        self._old_rows = 0
        self.register_buffer("prototypes", torch.zeros(0, 0))

    def check(self, method: HasLinearHead) -> None:
        super().check(method)
        if method.backbone.width % self.chunk_size:
            raise UserError(
                f"chunk_size is {self.chunk_size}, but must divide the backbone's width, "
                f"{method.backbone.width}."
            )

    def add_task(self, method: HasLinearHead, task: Task) -> None:
        self._old_rows = len(self.prototypes)
        new_rows = len(method.head.row_classes) - self._old_rows
        old = self.prototypes.view(self._old_rows, method.backbone.width)
        self.prototypes = F.pad(old, (0, 0, 0, new_rows))

    def on_task_start(self, method: HasLinearHead, boundary: Boundary) -> None:
        old_rows = self._old_rows
        new_classes = method.head.row_classes[old_rows:]
        if not new_classes:
            return
        features, labels = boundary.collect(method.backbone, "class means")
        self.prototypes[old_rows:].copy_(class_means(features, labels, new_classes))
        if old_rows:
            rows = compose_rows(
                new_prototypes=self.prototypes[old_rows:],
                old_prototypes=self.prototypes[:old_rows],
                old_rows=torch.cat(list(method.head.weights))[:old_rows],
                chunks=method.backbone.width // self.chunk_size,
                tau=self.tau,
            )
            method.head.weights[-1].copy_(rows)


def compose_rows(
    new_prototypes: Tensor, old_prototypes: Tensor, old_rows: Tensor, chunks: int, tau: float
) -> Tensor:
    """Return head rows for new classes, [n, D], as mixtures of the old rows, [k, D].

    In each of `chunks` stretches of the coordinates, the mixing weights are the softmax over the
    old classes of cos(new prototype, old prototype) / τ.
    """
    # n: new classes, k: old classes, m: chunks, d: the coordinates in a chunk.
    new = F.normalize(new_prototypes.unflatten(1, (chunks, -1)), dim=2)
    old = F.normalize(old_prototypes.unflatten(1, (chunks, -1)), dim=2)
    mixture = (torch.einsum("nmd,kmd->nmk", new, old) / tau).softmax(dim=2)
    return torch.einsum("nmk,kmd->nmd", mixture, old_rows.unflatten(1, (chunks, -1))).flatten(1)
