"""CODA-Prompt."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

import torch
from torch import Tensor, nn

from cl_lightning.backbone.loading.names import DEFAULT_BACKBONE
from cl_lightning.core.errors import UserError, check_range
from cl_lightning.core.recipe import Recipe, Schedule
from cl_lightning.core.settings import Blocks, NonNegative, Range
from cl_lightning.core.task import Batch, Task
from cl_lightning.methods.bases.head_method import HeadMethod
from cl_lightning.methods.bases.method import Callbacks, within
from cl_lightning.methods.coda_prompt.components import (
    component_weights,
    compose,
    new_rows,
    orthogonality,
)
from cl_lightning.nn.attachments.block_modules import Tensors
from cl_lightning.nn.attachments.prefix import Prefix
from cl_lightning.nn.weight_set import ModuleBank


class CODAPrompt(HeadMethod):
    """Each image's prefix is a weighted sum of components, of which each task adds a few.

    Smith et al., "CODA-Prompt: COntinual Decomposed Attention-based Prompting for Rehearsal-Free
    Continual Learning", CVPR 2023.

    Args:
        components_per_task: The paper's pool size M, divided by the number of tasks.
        prompt_length: L, the rows of the key and value prefix together. It must be even.
        blocks: The blocks that get a prefix, from 0.
        orthogonality_weight: μ, the weight of the orthogonality penalty.
        lr: Adam's learning rate in the first epoch. It falls along a quarter of a cosine.
    """

    reads_queries = True

    def __init__(
        self,
        backbone: str = DEFAULT_BACKBONE,
        *,
        components_per_task: int = 10,
        prompt_length: Annotated[int, Range(at_least=2)] = 8,
        blocks: Blocks = (0, 1, 2, 3, 4),
        orthogonality_weight: NonNegative = 0.0,
        epochs: int = 20,
        lr: float = 1e-3,
        head_lr: float | None = None,
        clip_norm: float | None = None,
        callbacks: Callbacks | None = None,
    ) -> None:
        if prompt_length % 2:
            raise UserError(f"prompt_length is {prompt_length}, but must be even: keys and values.")
        super().__init__(
            backbone,
            epochs=epochs,
            lr=lr,
            head_lr=head_lr,
            clip_norm=clip_norm,
            callbacks=callbacks,
            head_init="uniform",
        )
        self.backbone.check_blocks("blocks", blocks)
        # No more keys than the width can be orthogonal.
        width = self.backbone.width
        check_range("components_per_task", components_per_task, at_least=1, at_most=width)
        self.components_per_task = components_per_task
        self.prompt_length = prompt_length
        self.blocks = blocks
        self.prefix = Prefix(prompt_length // 2, blocks=blocks)
        self.orthogonality_weight = orthogonality_weight
        self.bank = ModuleBank()

    def tables(self) -> Tensors:
        """Return K and A, [B, M, D], and P, [B, M, L, D], with the rows of all tasks so far."""
        by_task = self.bank.stacked()
        return {name: torch.cat(rows.unbind(), dim=1) for name, rows in by_task.items()}

    def default_recipe(self, task: Task) -> Recipe:
        return replace(super().default_recipe(task), schedule=Schedule("quarter_cosine", lag=1))

    def add_task(self, task: Task) -> None:
        super().add_task(task)
        rows, width = (len(self.blocks), self.components_per_task), self.backbone.width
        draws = {name: torch.randn(*rows, width) for name in ("K", "A")}
        draws["P"] = torch.randn(*rows, self.prompt_length, width)
        old = self.tables() if task.index else {name: draw[:, :0] for name, draw in draws.items()}
        self.bank.append({name: new_rows(old[name].cpu(), draw) for name, draw in draws.items()})

    def tuned(self, task: Task) -> list[nn.Parameter]:
        return list(self.bank[task.index].values())

    def prompted(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the feature, [N, D], and the components' weights a, [N, B, M]."""
        tables = self.tables()
        weights = component_weights(self.query(images), tables["A"], tables["K"])
        return self.backbone(images, self.prefix.per_image(compose(weights, tables["P"]))), weights

    def features(self, images: Tensor) -> Tensor:
        return self.prompted(images)[0]

    def loss(self, batch: Batch, task: Task) -> Tensor:
        loss = super().loss(batch, task)
        if not self.orthogonality_weight:
            return loss
        return loss + self.orthogonality_weight * sum(map(orthogonality, self.tables().values()))

    def trace(self, images: Tensor, task: Task | None = None) -> dict[str, Tensor]:
        features, weights = self.prompted(images)
        logits = within(self.head(features), task)
        return {"logits": logits, "features": features, "weights": weights}

    def diagnose(self, trace: Mapping[str, Tensor], batch: Batch, task: Task) -> dict[str, Tensor]:
        by_task = trace["weights"].abs().unflatten(2, (len(self.bank), -1)).sum((1, 3))
        return {"prompt_usage": 100 * nn.functional.normalize(by_task.float(), p=1, dim=1)}
