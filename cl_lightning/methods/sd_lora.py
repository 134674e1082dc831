"""SD-LoRA."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from cl_lightning.core.recipe import MOMENTUM_SGD, Recipe
from cl_lightning.core.settings import Positive, Size
from cl_lightning.core.task import Task
from cl_lightning.core.tensors import uniform
from cl_lightning.methods.bases.head_method import HeadMethod
from cl_lightning.methods.bases.method import Callbacks
from cl_lightning.nn.attachments.low_rank import LowRank
from cl_lightning.nn.weight_set import ModuleBank


def joined(downs: Tensor, ups: Tensor, magnitudes: Tensor) -> tuple[Tensor, Tensor]:
    """Return one pair for Σ_{i<t} a_i A_i B_i / (‖A_i‖ ‖B_i‖) + a_t A_t B_t.

    The tasks' A [T, B, D, r] and B [T, B, r, D] give [B, D, T·r] and [B, T·r, D].
    """
    norms = (downs[:-1].norm(dim=(2, 3)) * ups[:-1].norm(dim=(2, 3))).clamp(min=1e-12)
    weights = magnitudes[:, None] / torch.cat([norms, norms.new_ones(1, downs.shape[1])])
    return torch.cat(downs.unbind(), 2), torch.cat((ups * weights[..., None, None]).unbind(), 1)


class SDLoRA(HeadMethod):
    """Each task adds a LoRA, and learns anew how strongly the old ones' directions count.

    Wu et al., "SD-LoRA: Scalable Decoupled Low-Rank Adaptation for Class Incremental Learning",
    ICLR 2025.

    Args:
        rank: The rank of each task's update to the queries and values.
        magnitude: What every task's a_i is set to when a task starts.
        lr: SGD's learning rate, which is constant.
    """

    def __init__(
        self,
        backbone: str = "vit_base_patch16_224.augreg2_in21k_ft_in1k",
        *,
        rank: Size = 10,
        magnitude: Positive = 0.8,
        epochs: int = 20,
        lr: float = 0.008,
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
        )
        self.magnitude = magnitude
        self.kind = LowRank(rank, ("q", "v"))
        self.pairs = ModuleBank()

    def default_recipe(self, task: Task) -> Recipe:
        return replace(super().default_recipe(task), optimizer=MOMENTUM_SGD)

    def add_task(self, task: Task) -> None:
        blocks = len(self.head.weights)
        super().add_task(task)
        for rows in self.head.weights[blocks:]:
            rows.data = uniform((3 / self.head.width) ** 0.5, *rows.shape)
        self.pairs.append(self.kind.fresh(self.backbone))
        self.magnitudes = nn.Parameter(torch.full((len(self.pairs),), float(self.magnitude)))

    def tuned(self, task: Task) -> list[nn.Parameter]:
        return [*self.pairs[task.index].values(), self.magnitudes]

    def features(self, images: Tensor) -> Tensor:
        pairs = self.pairs.stacked()
        update = {}
        for down, up in (("a_q", "b_q"), ("a_v", "b_v")):
            update[down], update[up] = joined(pairs[down], pairs[up], self.magnitudes)
        return self.backbone(images, self.kind.using(update))
