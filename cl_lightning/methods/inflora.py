"""InfLoRA."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from cl_lightning.core.boundary import Boundary
from cl_lightning.core.errors import check_range
from cl_lightning.core.task import Task
from cl_lightning.methods.bases.head_method import HeadMethod
from cl_lightning.methods.bases.method import Callbacks
from cl_lightning.nn.schedules import quarter_cosine
from cl_lightning.nn.subspaces import KeyValueUpdate, enlarged, free_directions


class InfLoRA(HeadMethod):
    """Each task trains a low-rank update that acts only on directions that old tasks left unused.

    Liang and Li, "InfLoRA: Interference-Free Low-Rank Adaptation for Continual Learning",
    CVPR 2024.

    Args:
        backbone: A preset, a timm name, a Hugging Face repository, a folder or a file.
        rank: r, the rank of a task's update.
        blocks: The blocks whose keys and values are updated, from 0. If null, all.
        threshold: ε, the share of the first task's inputs that later tasks must stay clear of.
        threshold_tasks: T. That share rises by (1 − ε) / T with each of the first T tasks.
        epochs: Epochs per task.
        lr: Adam's learning rate in the first epoch. It falls along a quarter of a cosine.
        head_lr: The head's learning rate, if it differs from `lr`.
        clip_norm: The limit on the gradient's L2 norm.
        callbacks: Boundary callbacks to add, by name.
    """

    #: As in `KeyValueUpdate`, and the projector onto the old tasks' inputs, [B, D, D].
    merged: Tensor
    down: Tensor
    used: Tensor

    def __init__(
        self,
        backbone: str = "vit_base_patch16_224.augreg_in21k",
        rank: int = 10,
        blocks: tuple[int, ...] | None = None,
        threshold: float = 0.95,
        threshold_tasks: int = 10,
        epochs: int = 20,
        lr: float = 5e-4,
        head_lr: float | None = None,
        clip_norm: float | None = None,
        callbacks: Callbacks | None = None,
    ) -> None:
        check_range("threshold", threshold, above=0, below=1)
        check_range("threshold_tasks", threshold_tasks, at_least=1)
        super().__init__(backbone, epochs, lr, head_lr, clip_norm, callbacks, head_init="uniform")
        self.blocks = tuple(range(self.backbone.depth) if blocks is None else blocks)
        count, width = len(self.blocks), self.backbone.width
        check_range("the number of blocks", count, at_least=1)
        self.backbone.check_blocks("blocks", self.blocks)
        check_range("rank", rank, at_least=1, at_most=width)
        self.rank, self.threshold, self.threshold_tasks = rank, threshold, threshold_tasks
        self.schedule = quarter_cosine(epochs)
        self.up = nn.Parameter(torch.zeros(count, 2 * width, rank))
        self.register_buffer("down", torch.zeros(count, rank, width))
        self.register_buffer("merged", torch.zeros(count, 2 * width, width))
        self.register_buffer("used", torch.zeros(count, width, width))

    def tuned(self, task: Task) -> list[nn.Parameter]:
        return [self.up]

    def features(self, images: Tensor, moments: Tensor | None = None) -> Tensor:
        update = KeyValueUpdate(self.blocks, self.merged, self.up, self.down, moments)
        return self.backbone(images, update)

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
        moments = torch.zeros_like(self.used, dtype=torch.float64)
        for batch in boundary.batches("input moments"):
            self.features(batch.inputs, moments)
        pairs = list(zip(boundary.sum(moments), self.used.cpu().double(), strict=True))
        return torch.stack(boundary.map(lambda x: rule(*x, setting).float(), pairs, "subspaces"))

    def diagnostics(self) -> dict[str, Any]:
        return {"used_directions": [round(float(x.trace())) for x in self.used]}
