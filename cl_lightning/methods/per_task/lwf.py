"""Learning without Forgetting."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.core.settings import Count, Fraction, NonNegative, Positive, Whole
from cl_lightning.core.task import Batch, Task
from cl_lightning.methods.bases.method import Callbacks
from cl_lightning.methods.per_task.task_baselines import TaskFineTuning
from cl_lightning.nn.weight_set import WeightSet


def distillation(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """Return H(softmax(z_old / T), softmax(z / T)) for one head, [N, C] → [N]."""
    targets = (teacher.float() / temperature).softmax(1)
    return F.cross_entropy(student.float() / temperature, targets, reduction="none")


class LwF(TaskFineTuning):
    """Finetuning in which the old heads must answer the new images as they did before the task.

    Li and Hoiem, "Learning without Forgetting", ECCV 2016, as a baseline of Xue et al., CVPR 2022.
    The backbone's own classifier counts as an old head, even if its task is not in the stream.

    Args:
        distillation_weight: The weight of each old head's term.
        temperature: T. The terms are not multiplied by T².
    """

    def __init__(
        self,
        backbone: str = "deit-tiny",
        *,
        distillation_weight: NonNegative = 2.0,
        temperature: Positive = 1.0,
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
        self.distillation_weight = distillation_weight
        self.temperature = temperature
        self.own_classifier: WeightSet | None = None

    def grow(self, task: Task) -> None:
        if task.index == 0 and self.backbone.classifier:
            self.own_classifier = WeightSet(self.backbone.classifier._asdict())
        self.scratch = WeightSet(self.backbone.tunable() | self.old_heads(task))  # The teacher.

    def old_heads(self, task: Task) -> dict[str, nn.Parameter]:
        """Return the earlier heads' tensors, as "old.HEAD.weight" and "old.HEAD.bias"."""
        heads = [
            {"weight": self.head.weights[index], "bias": self.head.biases[index]}
            for index in range(task.index)
        ]
        if self.own_classifier:
            heads.append(self.own_classifier.tensors())
        tensors = {}
        for index, head in enumerate(heads):
            tensors[f"old.{index}.weight"] = head["weight"]
            tensors[f"old.{index}.bias"] = head["bias"]
        return tensors

    def tuned(self, task: Task) -> list[nn.Parameter]:
        return [*super().tuned(task), *self.old_heads(task).values()]

    def loss(self, batch: Batch, task: Task) -> Tensor:
        features, student = self.adapted(batch.inputs, task), self.old_heads(task)
        loss = self.cross_entropy(features, batch.labels, task)
        if not student:
            return loss
        assert self.scratch is not None
        teacher = self.scratch.tensors()
        with torch.no_grad():
            self.backbone.eval()
            old_weights = {name: teacher[name] for name in self.backbone.tunable()}
            before = self.backbone.with_weights(old_weights, batch.inputs)
            self.backbone.train(self.training)
        for head in (f"old.{index}" for index in range(len(student) // 2)):
            new = F.linear(features, student[f"{head}.weight"], student[f"{head}.bias"])
            old = F.linear(before, teacher[f"{head}.weight"], teacher[f"{head}.bias"]).detach()
            loss = loss + self.distillation_weight * distillation(new, old, self.temperature)
        return loss
