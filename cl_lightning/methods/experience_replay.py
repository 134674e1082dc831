"""Experience replay, the reference for what a buffer of old images is worth."""

import torch
from torch import Tensor, nn

from cl_lightning.backbone.loading.names import DEFAULT_BACKBONE
from cl_lightning.core.recipe import Recipe, Schedule
from cl_lightning.core.settings import Count, Size
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Task
from cl_lightning.methods.bases.head_method import HeadMethod
from cl_lightning.methods.bases.method import Callbacks
from cl_lightning.nn.attachments.low_rank import LowRank
from cl_lightning.nn.weight_set import WeightSet


class ExperienceReplay(HeadMethod):
    """Not rehearsal-free: one LoRA and a linear head train on the task and a buffer of old images.

    The buffer holds a random sample with equally many images of each old class. An epoch is one
    pass over the task and the buffer together, and all classes so far compete in the loss.

    Args:
        buffer_size: The most images of earlier tasks that a task may read.
        rank: The rank of the update to qkv and to both layers of the MLP, as in SlowLoRA.
        lr: The update's learning rate under AdamW, in the first epoch of a cosine decay.

    Examples:
        >>> method = ExperienceReplay("test_vit:random", buffer_size=50, rank=2)
        >>> method.begin_task(Task(0, "pets", "class", (0, 1), ("cat", "dog")))
        >>> method.stages(method.tasks[0])[0].buffer_size
        50
    """

    rehearses = True

    def __init__(
        self,
        backbone: str = DEFAULT_BACKBONE,
        *,
        buffer_size: Count = 2000,
        rank: Size = 16,
        epochs: int = 3,
        lr: float = 2.5e-4,
        head_lr: float | None = 1.5e-3,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(backbone, epochs=epochs, lr=lr, head_lr=head_lr, callbacks=callbacks)
        self.buffer_size = buffer_size
        self.lora = LowRank(rank, ("qkv", "fc1", "fc2"))
        self.update = WeightSet(self.lora.fresh(self.backbone))

    def default_recipe(self, task: Task) -> Recipe:
        return Recipe(
            torch.optim.AdamW, lr=self.lr, rates={"head": self.head_lr}, schedule=Schedule("cosine")
        )

    def tuned(self, task: Task) -> list[nn.Parameter]:
        return list(self.update.parameters())

    def features(self, images: Tensor) -> Tensor:
        return self.backbone(images, self.lora.using(self.update.tensors()))

    def stages(self, task: Task) -> list[Stage]:
        return [self.joint_stage(task, self.buffer_size)]
