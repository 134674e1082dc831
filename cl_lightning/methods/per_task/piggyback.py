"""Piggyback."""

from typing import Annotated, Any

import torch
from torch import Tensor, nn

from cl_lightning.core.boundary import Boundary
from cl_lightning.core.errors import check_range
from cl_lightning.core.settings import Range
from cl_lightning.core.task import Task
from cl_lightning.methods.bases.task_method import TaskMethod
from cl_lightning.nn.packed_masks import PackedMasks
from cl_lightning.nn.weight_set import ByTask, WeightSet


def threshold_mask(scores: Tensor, threshold: float) -> Tensor:
    """Return 1[score > threshold], through which the gradient reaches the score unchanged."""
    return (scores > threshold).to(scores.dtype) + (scores - scores.detach())


class Piggyback(TaskMethod):
    """Each task learns a binary mask on every weight matrix of the frozen backbone.

    Mallya et al., "Piggyback: Adapting a Single Network to Multiple Tasks by Learning to Mask
    Weights", ECCV 2018, as a baseline of Xue et al., CVPR 2022. The scores train at `lr`.

    Args:
        initial_score: What every weight's score starts at.
        threshold: A weight is kept while its score is above this.
    """

    def __init__(
        self,
        backbone: str = "deit-tiny",
        *,
        initial_score: float = 0.01,
        threshold: Annotated[float, Range()] = 0.005,
        **shared: Any,
    ) -> None:
        check_range("initial_score", initial_score, above=threshold)
        super().__init__(backbone, **shared)
        self.initial_score, self.threshold = initial_score, threshold
        self.packed = ByTask[PackedMasks]()

    def matrices(self) -> dict[str, Tensor]:
        """Return the weights of the backbone's linear layers and convolutions."""
        layers = self.backbone.named_modules()
        return {f"{n}.weight": x.weight for n, x in layers if isinstance(x, nn.Linear | nn.Conv2d)}

    def grow(self, task: Task) -> None:
        weights = self.matrices().items()
        self.packed[task] = PackedMasks({name: x.shape for name, x in weights})
        self.scratch = WeightSet({n: torch.full_like(x, self.initial_score) for n, x in weights})

    def mask_groups(self, task: Task) -> list[dict[str, Any]]:
        return [{"params": self.scratch_parameters()}]

    def masks(self, task: Task) -> dict[str, Tensor]:
        if self.scratch and task == self.tasks[-1]:
            scores = self.scratch.tensors().items()
            return {name: threshold_mask(x, self.threshold) for name, x in scores}
        return self.packed[task].masks()

    def on_task_end(self, boundary: Boundary) -> None:
        if not (task := boundary.task).pretrained:
            self.packed[task].store(self.masks(task))
        super().on_task_end(boundary)

    def adapted(self, images: Tensor, task: Task) -> Tensor:
        masks = self.masks(task)

        def compute() -> Tensor:
            weights = {name: weight * masks[name] for name, weight in self.matrices().items()}
            return self.backbone.with_weights(weights, images)

        return self.backbone.cached(masks, images, compute)
