"""EvoPrompt's compositional classifier initialisation."""

from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_lightning.backbone.vit import Backbone
from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.errors import UserError
from cl_lightning.core.settings import PositiveFloat, PositiveInt
from cl_lightning.core.task import Task
from cl_lightning.nn.head import GrowingHead
from cl_lightning.nn.prototypes import class_sums, compose_rows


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

    def __init__(self, chunk_size: PositiveInt = 4, tau: PositiveFloat = 0.05) -> None:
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
