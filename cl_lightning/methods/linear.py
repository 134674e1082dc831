"""Baselines that train a linear head on the plain feature: LP-seq, FT-seq and joint training."""

from functools import partial

import torch
from torch import Tensor, nn

from cl_lightning.backbone.loading import DEFAULT_BACKBONE
from cl_lightning.core.errors import check_range
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Task
from cl_lightning.methods.base import Callbacks, Method
from cl_lightning.nn.head import GrowingHead


class _LinearClassifier(Method):
    """One head row per class, trained by Adam together with the parts in `tuned`."""

    scenarios = ("class", "domain", "task")

    def __init__(
        self,
        backbone: str,
        epochs: int,
        lr: float,
        clip_norm: float | None,
        callbacks: Callbacks | None,
    ) -> None:
        check_range("epochs", epochs, at_least=1)
        check_range("lr", lr, above=0)
        check_range("clip_norm", clip_norm, above=0)
        super().__init__(backbone, callbacks)
        self.epochs = epochs
        self.lr = lr
        self.clip_norm = clip_norm
        self.head = GrowingHead(self.backbone.width, init="normal")
        self.tuned: list[nn.Module] = []

    def add_task(self, task: Task) -> None:
        self.head.add_rows([label for label in task.classes if label not in self.head.row_classes])

    def stages(self, task: Task) -> list[Stage]:
        classes = self.head.row_classes if self.rehearses else task.classes
        tuned = [parameter for part in self.tuned for parameter in part.parameters()]
        return [
            Stage(
                name="train",
                epochs=self.epochs,
                parameters=tuned + self.head.parameters_of(classes),
                optimizer=partial(torch.optim.Adam, lr=self.lr),
                loss=lambda batch: self.head.loss(self(batch.inputs), batch.labels, classes),
                clip_norm=self.clip_norm,
                data="all_tasks" if self.rehearses else "task",
            )
        ]

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))


class LinearProbe(_LinearClassifier):
    """LP-seq: a linear head on the frozen backbone, with the loss limited to the current task.

    A baseline of Kurniawan et al., AAAI 2024.

    Args:
        backbone: A preset, a timm name, a Hugging Face repository, a folder or a file.
        epochs: Epochs per task.
        lr: Adam's learning rate.
        clip_norm: The limit on the gradient's L2 norm.
        train_final_norm: Also train the backbone's last LayerNorm, as the authors' code does.
        callbacks: Boundary callbacks to add, by name.
    """

    def __init__(
        self,
        backbone: str = DEFAULT_BACKBONE,
        epochs: int = 20,
        lr: float = 0.005,
        clip_norm: float | None = 1.0,
        train_final_norm: bool = False,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(backbone, epochs, lr, clip_norm, callbacks)
        self.tuned = [self.backbone.vit.norm] if train_final_norm else []


class FineTuning(_LinearClassifier):
    """FT-seq: trains the whole backbone task after task, with the loss limited to the task.

    A baseline of Kurniawan et al., AAAI 2024.

    Args:
        backbone: A preset, a timm name, a Hugging Face repository, a folder or a file.
        epochs: Epochs per task.
        lr: Adam's learning rate.
        clip_norm: The limit on the gradient's L2 norm.
        callbacks: Boundary callbacks to add, by name.
    """

    def __init__(
        self,
        backbone: str = DEFAULT_BACKBONE,
        epochs: int = 20,
        lr: float = 5e-6,
        clip_norm: float | None = 1.0,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(backbone, epochs, lr, clip_norm, callbacks)
        self.tuned = [self.backbone]


class JointTraining(_LinearClassifier):
    """The upper bound, not rehearsal-free: each task trains on the images of all tasks so far.

    Args:
        backbone: A preset, a timm name, a Hugging Face repository, a folder or a file.
        epochs: Epochs per task.
        lr: Adam's learning rate.
        clip_norm: The limit on the gradient's L2 norm.
        train_backbone: Train the whole backbone. If off, the head alone learns.
        callbacks: Boundary callbacks to add, by name.
    """

    rehearses = True

    def __init__(
        self,
        backbone: str = DEFAULT_BACKBONE,
        epochs: int = 20,
        lr: float = 5e-6,
        clip_norm: float | None = 1.0,
        train_backbone: bool = True,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(backbone, epochs, lr, clip_norm, callbacks)
        self.tuned = [self.backbone] if train_backbone else []
