"""Baselines that train a linear head on the plain feature: LP-seq, FT-seq and joint training."""

from dataclasses import replace

from torch import nn

from cl_lightning.backbone.loading.names import DEFAULT_BACKBONE
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Task
from cl_lightning.methods.bases.head_method import HeadMethod
from cl_lightning.methods.bases.method import Callbacks
from cl_lightning.nn.head import TrainMask


class LinearProbe(HeadMethod):
    """LP-seq: a linear head on the frozen backbone, with the loss limited to the current task.

    A baseline of Kurniawan et al., AAAI 2024.

    Args:
        train_final_norm: Also train the backbone's last LayerNorm, as the authors' code does.
    """

    scenarios = ("class", "domain", "blurry", "task")
    reads_queries = True

    def __init__(
        self,
        backbone: str = DEFAULT_BACKBONE,
        *,
        train_final_norm: bool = False,
        epochs: int = 20,
        lr: float = 0.005,
        clip_norm: float | None = 1.0,
        train_mask: TrainMask | None = None,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(
            backbone, epochs, lr, clip_norm=clip_norm, callbacks=callbacks, train_mask=train_mask
        )
        self.train_final_norm = train_final_norm

    def tuned(self, task: Task) -> list[nn.Parameter]:
        if not self.train_final_norm:
            return []
        return list(self.backbone.vit.get_submodule(self.backbone.final_norm).parameters())

    def stages(self, task: Task) -> list[Stage]:
        may_read_pixels = type(self) is not LinearProbe
        return [replace(stage, pixels=may_read_pixels) for stage in super().stages(task)]


class FineTuning(HeadMethod):
    """FT-seq: trains the whole backbone task after task, with the loss limited to the task.

    A baseline of Kurniawan et al., AAAI 2024.
    """

    def __init__(
        self,
        backbone: str = DEFAULT_BACKBONE,
        *,
        epochs: int = 20,
        lr: float = 5e-6,
        clip_norm: float | None = 1.0,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(backbone, epochs=epochs, lr=lr, clip_norm=clip_norm, callbacks=callbacks)

    def tuned(self, task: Task) -> list[nn.Parameter]:
        return list(self.backbone.parameters())


class JointTraining(HeadMethod):
    """The upper bound, not rehearsal-free: each task trains on the images of all tasks so far.

    Args:
        train_backbone: Train the whole backbone. If off, the head alone learns.
    """

    rehearses = True
    reads_queries = True

    def __init__(
        self,
        backbone: str = DEFAULT_BACKBONE,
        *,
        train_backbone: bool = True,
        epochs: int = 20,
        lr: float = 5e-6,
        clip_norm: float | None = 1.0,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(backbone, epochs=epochs, lr=lr, clip_norm=clip_norm, callbacks=callbacks)
        self.train_backbone = train_backbone

    def tuned(self, task: Task) -> list[nn.Parameter]:
        return list(self.backbone.parameters()) if self.train_backbone else []

    def stages(self, task: Task) -> list[Stage]:
        return [self.joint_stage(task)]
