"""Piggyback."""

from typing import Annotated

import torch
from torch import Tensor, nn

from cl_lightning.core.boundary import Boundary
from cl_lightning.core.errors import check_range
from cl_lightning.core.recipe import ParameterGroup
from cl_lightning.core.settings import Count, Fraction, NonNegative, Positive, Range, Whole
from cl_lightning.core.task import Task
from cl_lightning.methods.bases.method import Callbacks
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
        epochs: Count = 30,
        lr: Positive = 1.25e-4,
        head_lr: Positive | None = None,
        weight_decay: NonNegative = 0.05,
        warmup_epochs: Whole = 5,
        stochastic_depth: Fraction = 0.1,
        mixup_alpha: NonNegative = 0.8,
        cutmix_alpha: NonNegative = 1.0,
        callbacks: Callbacks | None = None,
    ) -> None:
        check_range("initial_score", initial_score, above=threshold)
        super().__init__(
            backbone,
            epochs=epochs,
            lr=lr,
            head_lr=head_lr,
            weight_decay=weight_decay,
            warmup_epochs=warmup_epochs,
            stochastic_depth=stochastic_depth,
            mixup_alpha=mixup_alpha,
            cutmix_alpha=cutmix_alpha,
            callbacks=callbacks,
        )
        self.initial_score = initial_score
        self.threshold = threshold
        self.packed = ByTask[PackedMasks]()

    def matrices(self) -> dict[str, Tensor]:
        """Return the weights of the backbone's linear layers and convolutions."""
        return {
            f"{name}.weight": layer.weight
            for name, layer in self.backbone.named_modules()
            if isinstance(layer, nn.Linear | nn.Conv2d)
        }

    def grow(self, task: Task) -> None:
        weights = self.matrices().items()
        self.packed[task] = PackedMasks({name: weight.shape for name, weight in weights})
        self.scratch = WeightSet(
            {name: torch.full_like(weight, self.initial_score) for name, weight in weights}
        )

    def mask_group(self, task: Task) -> ParameterGroup:
        return {"params": self.scratch_parameters()}

    def masks(self, task: Task) -> dict[str, Tensor]:
        if self.scratch and task == self.tasks[-1]:
            scores = self.scratch.tensors().items()
            return {name: threshold_mask(score, self.threshold) for name, score in scores}
        return self.packed[task].masks()

    def on_task_end(self, boundary: Boundary) -> None:
        task = boundary.task
        if not task.pretrained:
            self.packed[task].store(self.masks(task))
        super().on_task_end(boundary)

    def adapted(self, images: Tensor, task: Task) -> Tensor:
        masks = self.masks(task)

        def compute() -> Tensor:
            weights = {name: weight * masks[name] for name, weight in self.matrices().items()}
            return self.backbone.with_weights(weights, images)

        return self.backbone.cached(masks, images, compute)
