"""EvoPrompt's compositional classifier initialisation."""

from collections.abc import Callable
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
    #: The mean unprompted feature of each head row's class, [rows, D].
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
        head, width, old = method.head, method.backbone.width, self._old_rows
        if not (classes := head.row_classes[old:]):
            return
        sums, counts = class_sums(boundary, method.backbone, width)
        self.prototypes[old:].copy_((sums / counts[:, None].clamp(min=1))[classes].float())
        if old:
            rows = compose_rows(
                self.prototypes[old:],
                self.prototypes[:old],
                torch.cat(list(head.weights))[:old],
                width // self.chunk_size,
                self.tau,
            )
            head.weights[-1].copy_(rows)


def class_sums(
    boundary: Boundary, features: Callable[[Tensor], Tensor], width: int
) -> tuple[Tensor, Tensor]:
    """Sum features over the task's training images on all ranks.

    Returns sums [C, width] and counts [C], indexed by label up to the task's largest, in float64.
    """
    size = max(boundary.task.classes) + 1
    sums = torch.zeros(size, width, dtype=torch.float64)
    counts = torch.zeros(size, dtype=torch.int64)
    for batch in boundary.batches("class means"):
        labels = batch.labels.cpu()
        sums.index_add_(0, labels, features(batch.inputs).cpu().double())
        counts += labels.bincount(minlength=size)
    return boundary.sum(sums), boundary.sum(counts)


def compose_rows(
    new_prototypes: Tensor, old_prototypes: Tensor, old_rows: Tensor, chunks: int, tau: float
) -> Tensor:
    """Return head rows for new classes, [n, D], as mixtures of the old rows, [k, D].

    In each of `chunks` stretches of the coordinates, the mixing weights are the softmax over the
    old classes of cos(new prototype, old prototype) / τ.
    """
    new, old = (
        F.normalize(prototypes.unflatten(1, (chunks, -1)), dim=2)
        for prototypes in (new_prototypes, old_prototypes)
    )
    mixture = (torch.einsum("nmd,kmd->nmk", new, old) / tau).softmax(dim=2)
    return torch.einsum("nmk,kmd->nmd", mixture, old_rows.unflatten(1, (chunks, -1))).flatten(1)
