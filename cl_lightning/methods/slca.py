"""SLCA."""

from dataclasses import replace

from torch import nn

from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.callbacks.classifier_alignment import ClassifierAlignment
from cl_lightning.core.recipe import MOMENTUM_SGD, Recipe, Schedule
from cl_lightning.core.settings import Count, NonNegative
from cl_lightning.core.task import Task
from cl_lightning.methods.bases.head_method import HeadMethod
from cl_lightning.methods.bases.method import Callbacks


class SLCA(HeadMethod):
    """The whole backbone learns slowly, and the head is aligned on draws from all classes.

    Zhang et al., "SLCA: Slow Learner with Classifier Alignment for Continual Learning on a
    Pre-trained Model", ICCV 2023.

    Args:
        fresh_norm: Discard the pretrained final norm for a new one, as the authors' code does.
        lr: SGD's learning rate for the backbone.
        head_lr: Its rate for the head.
        milestones: The epochs, from 0, in which both rates fall to a tenth.
        weight_decay: The decay of all that trains.
        callbacks: Changes to the boundary callback `alignment`; null switches it off.
    """

    def __init__(
        self,
        backbone: str = "vit_base_patch16_224.augreg_in21k",
        *,
        fresh_norm: bool = False,
        epochs: int = 20,
        lr: float = 1e-4,
        head_lr: float = 0.01,
        milestones: tuple[Count, ...] = (18,),
        weight_decay: NonNegative = 5e-4,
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
        if fresh_norm:
            norm = nn.LayerNorm(self.backbone.width).requires_grad_(False)
            self.backbone.vit.set_submodule(self.backbone.final_norm, norm)
        self.milestones = milestones
        self.weight_decay = weight_decay

    @classmethod
    def default_callbacks(cls) -> dict[str, BoundaryCallback]:
        alignment = ClassifierAlignment(
            statistics="covariance",
            epochs=5,
            lr=0.01,
            batch_size=256,
            weight_decay=5e-4,
            logit_norm=0.1,
            mean_shrink=0.1,
            restart=True,
        )
        return {"alignment": alignment}

    def default_recipe(self, task: Task) -> Recipe:
        return replace(
            super().default_recipe(task),
            optimizer=MOMENTUM_SGD,
            weight_decay=self.weight_decay,
            schedule=Schedule("step", milestones=self.milestones),
        )

    def tuned(self, task: Task) -> list[nn.Parameter]:
        return list(self.backbone.tunable().values())
