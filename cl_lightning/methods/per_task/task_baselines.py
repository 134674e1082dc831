"""MEAT's plain baselines: the head alone, one backbone for all tasks, or one for each."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from cl_lightning.core.task import Task
from cl_lightning.methods.bases.task_method import TaskMethod
from cl_lightning.nn.weight_set import ByTask, WeightSet


class Classifier(TaskMethod):
    """Each task trains only its head, on the frozen backbone.

    A baseline of Xue et al., CVPR 2022.
    """

    def adapted(self, images: Tensor, task: Task) -> Tensor:
        return self.backbone(images)


class TaskFineTuning(TaskMethod):
    """Finetuning: each task trains its head and the one backbone that all tasks share.

    A baseline of Xue et al., CVPR 2022.
    """

    def tuned(self, task: Task) -> Mapping[str, nn.Parameter]:
        return self.backbone.tunable()

    def adapted(self, images: Tensor, task: Task) -> Tensor:
        return self.backbone(images)


class Individual(TaskMethod):
    """Each task trains its head and its own copy of the pretrained backbone.

    The upper bound of Xue et al., CVPR 2022.
    """

    def __init__(self, backbone: str = "deit-tiny", **shared: Any) -> None:
        super().__init__(backbone, **shared)
        self.copies = ByTask[WeightSet]()

    def grow(self, task: Task) -> None:
        self.copies[task] = WeightSet(self.backbone.tunable())

    def tuned(self, task: Task) -> Mapping[str, nn.Parameter]:
        return self.copies[task].tensors()

    def adapted(self, images: Tensor, task: Task) -> Tensor:
        return self.backbone.with_weights(self.tuned(task), images)
