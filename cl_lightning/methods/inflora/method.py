"""InfLoRA."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.backbone.attachment import LinearName
from cl_lightning.backbone.linear import Linear, linear
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.errors import check_range
from cl_lightning.core.recipe import Recipe, Schedule
from cl_lightning.core.settings import Blocks, Count, Range
from cl_lightning.core.task import Task
from cl_lightning.methods.bases.head_method import HeadMethod
from cl_lightning.methods.bases.method import Callbacks
from cl_lightning.methods.inflora.subspaces import enlarged, free_directions
from cl_lightning.nn.attachments.low_rank import LowRank


class MeasuringLowRank(LowRank):
    """Also adds Σ x xᵀ of a block's inputs to its tensor "moments", if it is given one."""

    tokenwise = True

    def linear(self, block: int, name: LinearName, layer: Linear, inputs: Tensor) -> Tensor:
        tensors = self.at.get(block, {})
        if name == "qkv" and "moments" in tensors:
            columns = inputs.flatten(0, 1).T
            tensors["moments"].add_(linear(columns, columns))
        return super().linear(block, name, layer, inputs)


class InfLoRA(HeadMethod):
    """Each task trains a low-rank update that acts only on directions that old tasks left unused.

    Liang and Li, "InfLoRA: Interference-Free Low-Rank Adaptation for Continual Learning",
    CVPR 2024.

    Args:
        rank: r, the rank of a task's update.
        blocks: The blocks whose keys and values are updated, from 0. If null, all.
        threshold: ε, the share of the first task's inputs that later tasks must stay clear of.
        threshold_tasks: T. That share rises by (1 − ε) / T with each of the first T tasks.
        lr: Adam's learning rate in the first epoch. It falls along a quarter of a cosine.
    """

    #: ΔW, the updates of finished tasks to the keys and values, [B, 2D, D]; the present task's
    #: B_t, [B, r, D]; and the projector onto the old tasks' inputs, [B, D, D].
    merged: Tensor
    down: Tensor
    used: Tensor

    def __init__(
        self,
        backbone: str = "vit_base_patch16_224.augreg_in21k",
        *,
        rank: int = 10,
        blocks: Blocks | None = None,
        threshold: Annotated[float, Range(above=0, below=1)] = 0.95,
        threshold_tasks: Count = 10,
        epochs: int = 20,
        lr: float = 5e-4,
        head_lr: float | None = None,
        clip_norm: float | None = None,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(
            backbone,
            epochs=epochs,
            lr=lr,
            head_lr=head_lr,
            clip_norm=clip_norm,
            callbacks=callbacks,
            head_init="uniform",
        )
        self.blocks = tuple(range(self.backbone.depth) if blocks is None else blocks)
        count, width = len(self.blocks), self.backbone.width
        self.backbone.check_blocks("blocks", self.blocks)
        check_range("rank", rank, at_least=1, at_most=width)
        self.rank = rank
        self.threshold = threshold
        self.threshold_tasks = threshold_tasks
        self.update = MeasuringLowRank(rank, ("k", "v"), blocks=self.blocks)
        self.up = nn.Parameter(torch.zeros(count, 2 * width, rank))
        self.register_buffer("down", torch.zeros(count, rank, width))
        self.register_buffer("merged", torch.zeros(count, 2 * width, width))
        self.register_buffer("used", torch.zeros(count, width, width))

    def default_recipe(self, task: Task) -> Recipe:
        return replace(super().default_recipe(task), schedule=Schedule("quarter_cosine", lag=1))

    def tuned(self, task: Task) -> list[nn.Parameter]:
        return [self.up]

    def features(self, images: Tensor, moments: Tensor | None = None) -> Tensor:
        """Return f(x). With `moments`, add Σ x xᵀ of each block's inputs to them, [B, D, D]."""
        up_k, up_v = self.up.mT.chunk(2, dim=2)
        tensors = {"a_k": self.down.mT, "a_v": self.down.mT, "b_k": up_k, "b_v": up_v}
        tensors["merged_qkv"] = F.pad(self.merged, (0, 0, self.backbone.width, 0))
        if moments is not None:
            tensors["moments"] = moments
        return self.backbone(images, self.update.using(tensors))

    def on_task_start(self, boundary: Boundary) -> None:
        directions = self._by_block(boundary, free_directions, self.rank)
        self.down.copy_(directions / 3**0.5)  # The scale of a fresh linear layer's rows.

    def on_task_end(self, boundary: Boundary) -> None:
        self.merged += self.up @ self.down
        self.up.zero_()
        self.down.zero_()
        progress = min(boundary.task.index, self.threshold_tasks - 1) / self.threshold_tasks
        share = self.threshold + (1 - self.threshold) * progress
        self.used.copy_(self._by_block(boundary, enlarged, share))

    def _by_block(self, boundary: Boundary, rule: Callable[..., Tensor], setting: float) -> Tensor:
        """Apply a rule to each block's moments over the task's images, and to its projector."""
        moments = torch.zeros(self.used.shape, dtype=torch.float64)
        for batch in boundary.batches("input moments"):
            of_batch = torch.zeros_like(self.used)
            self.features(batch.inputs, of_batch)
            moments += of_batch.cpu()
        moments = boundary.sum(moments)
        used = self.used.cpu().double()

        def apply(block: int) -> Tensor:
            return rule(moments[block], used[block], setting).float()

        return torch.stack(boundary.map(apply, range(len(used)), "subspaces"))

    def diagnostics(self) -> dict[str, Any]:
        return {"used_directions": [round(float(projector.trace())) for projector in self.used]}
