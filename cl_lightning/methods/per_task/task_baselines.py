"""MEAT's plain baselines: the head alone, one backbone for all tasks, or one for each."""

from torch import Tensor, nn

from cl_lightning.core.settings import Count, Fraction, NonNegative, Positive, Whole
from cl_lightning.core.task import Task
from cl_lightning.methods.bases.method import Callbacks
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

    def tuned(self, task: Task) -> list[nn.Parameter]:
        return list(self.backbone.tunable().values())

    def adapted(self, images: Tensor, task: Task) -> Tensor:
        return self.backbone(images)


class Individual(TaskMethod):
    """Each task trains its head and its own copy of the pretrained backbone.

    The upper bound of Xue et al., CVPR 2022.
    """

    def __init__(
        self,
        backbone: str = "deit-tiny",
        *,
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
        self.copies = ByTask[WeightSet]()

    def grow(self, task: Task) -> None:
        self.copies[task] = WeightSet(self.backbone.tunable())

    def tuned(self, task: Task) -> list[nn.Parameter]:
        return list(self.copies[task].parameters())

    def adapted(self, images: Tensor, task: Task) -> Tensor:
        return self.backbone.with_weights(self.copies[task].tensors(), images)
