"""What the task-incremental methods share: a head for each task, and DeiT's training recipe."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.core.boundary import Boundary
from cl_lightning.core.errors import UserError, listing
from cl_lightning.core.recipe import ParameterGroup, Recipe, Schedule
from cl_lightning.core.settings import Count, Fraction, NonNegative, Positive, Whole
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Batch, Task
from cl_lightning.methods.bases.method import Callbacks, Method
from cl_lightning.nn.head import GrowingHead, local_labels, spread
from cl_lightning.nn.mixing import mix
from cl_lightning.nn.weight_set import WeightSet


class TaskMethod(Method):
    """Each task has a head of its own, and prediction is told the task.

    Args:
        epochs: Epochs per task.
        lr: AdamW's learning rate for weights. The paper's is 5e-4 · batch size / 1024.
        head_lr: The head's learning rate, if it differs from `lr`.
        weight_decay: The decay of weight matrices. Nothing else decays.
        warmup_epochs: The epochs in which the rates rise, ahead of a cosine decay.
        stochastic_depth: The probability of skipping a branch of the last block in training.
            It falls to 0 at the first block, and applies to a frozen backbone too.
        mixup_alpha: Mixup's α; 0 switches it off.
        cutmix_alpha: Cutmix's α; 0 switches it off.
    """

    scenarios = ("task",)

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
        super().__init__(backbone, callbacks)
        self.epochs = epochs
        self.lr = lr
        self.head_lr = head_lr or lr
        self.weight_decay = weight_decay
        self.warmup_epochs = warmup_epochs
        self.mixup_alpha = mixup_alpha
        self.cutmix_alpha = cutmix_alpha
        self.backbone.set_training_noise(stochastic_depth)
        self.head = GrowingHead(self.backbone.width, "normal")
        #: What only the training of the present task needs. It goes when the task ends.
        self.scratch: WeightSet | None = None

    # What a subclass defines.

    def grow(self, task: Task) -> None:
        """Add what a task trains, beside its head. The backbone's own task has nothing."""

    def tuned(self, task: Task) -> list[nn.Parameter]:
        """Return the weights that train at `lr`."""
        return []

    def mask_group(self, task: Task) -> ParameterGroup:
        """Return AdamW's parameter group for masks, which never decay."""
        return {"params": []}

    @abstractmethod
    def adapted(self, images: Tensor, task: Task) -> Tensor:
        """Return the feature of a trained task, [N, D]."""

    def loss(self, batch: Batch, task: Task) -> Tensor:
        """Return each mixed image's loss, [N]. Labels are soft targets over the task's classes."""
        return self.cross_entropy(self.adapted(batch.inputs, task), batch.labels, task)

    # What they share.

    def scratch_parameters(self) -> list[nn.Parameter]:
        return list(self.scratch.parameters()) if self.scratch else []

    def cross_entropy(self, features: Tensor, targets: Tensor, task: Task) -> Tensor:
        logits = self.head.block_logits(features, task.index)
        return F.cross_entropy(logits, targets, reduction="none")

    def check_pretrained_task(self, task: Task) -> None:
        if self.callbacks:
            raise UserError(
                f"The task '{task.name}' has no training images for the callbacks "
                f"{listing(self.callbacks)}. Leave that task out of data.task_order."
            )
        classifier = self.backbone.classifier
        if classifier is None or len(classifier.bias) != len(task.classes):
            has = "no classifier" if classifier is None else f"{len(classifier.bias)} classes"
            raise UserError(
                f"The task '{task.name}' has {len(task.classes)} classes for the backbone's own "
                f"classifier, but '{self.backbone.name}' came with {has}. Leave that task out of "
                "data.task_order."
            )

    @torch.no_grad()
    def add_task(self, task: Task) -> None:
        self.head.add_rows(task.classes)
        if not task.pretrained:
            self.grow(task)
        elif self.backbone.classifier:
            self.head.weights[-1].copy_(self.backbone.classifier.weight)
            self.head.biases[-1].copy_(self.backbone.classifier.bias)

    def default_recipe(self, task: Task) -> Recipe:
        rates: dict[str, float | None] = {}
        if self.head_lr != self.lr:
            rates = {"head": self.head_lr, "head_undecayed": self.head_lr}
        return Recipe(
            optimizer=partial(torch.optim.AdamW, fused=True),
            lr=self.lr,
            rates=rates,
            weight_decay=self.weight_decay,
            schedule=Schedule("cosine", self.warmup_epochs, min_lr=1e-5, lag=1),
        )

    def stages(self, task: Task) -> list[Stage]:
        if task.pretrained:
            return []
        head_weight, head_bias = self.head.parameters_of(task.classes)
        matrices, others = self._split_by_decay(self.tuned(task))
        groups: dict[str, ParameterGroup] = {
            "head": {"params": [head_weight]},
            "head_undecayed": {"params": [head_bias], "weight_decay": 0},
            "tuned": {"params": matrices},
            "tuned_undecayed": {"params": others, "weight_decay": 0},
            "masks": {"weight_decay": 0} | self.mask_group(task),
        }
        groups = {name: group for name, group in groups.items() if group["params"]}
        loss = partial(self._mixed_loss, task=task)
        return [Stage("train", self.epochs, groups, self.default_recipe(task), loss)]

    def _split_by_decay(
        self, parameters: list[nn.Parameter]
    ) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
        """Return the weight matrices, and the rest: biases, norms, tokens and positions."""
        names = {parameter: name for name, parameter in self.named_parameters()}
        matrices, others = [], []
        for parameter in parameters:
            name = names[parameter]
            is_weight = name.endswith("weight") or name.startswith("head.weights.")
            if is_weight and parameter.ndim > 1:
                matrices.append(parameter)
            else:
                others.append(parameter)
        return matrices, others

    def _mixed_loss(self, batch: Batch, task: Task) -> Tensor:
        labels = local_labels(batch.labels, task.classes)
        images, targets = mix(
            batch.inputs, labels, len(task.classes), self.mixup_alpha, self.cutmix_alpha
        )
        return self.loss(batch._replace(inputs=images, labels=targets), task)

    def on_task_end(self, boundary: Boundary) -> None:
        self.scratch = None

    def load_learned_state(self, state: Mapping[str, Tensor]) -> None:
        if not any(key.startswith("scratch.") for key in state):
            self.scratch = None  # Replaying `add_task` made it anew, but the task has ended.
        super().load_learned_state(state)

    def task_features(self, images: Tensor, task: Task) -> Tensor:
        return self.backbone(images) if task.pretrained else self.adapted(images, task)

    def classify(self, features: Tensor, task: Task) -> Tensor:
        """Score the task's classes with its head, and give all other classes −∞, [N, C]."""
        logits = self.head.block_logits(features, task.index)
        return spread(logits, task.classes, len(self.head.row_classes))

    def forward(self, images: Tensor, task: Task | str | None = None) -> Tensor:
        task = self.find_task(task)
        if task is None:
            names = [learned.name for learned in self.tasks]
            raise UserError(
                f"{type(self).__name__} must be told the task, as in predict(images, NAME). Its "
                f"tasks are: {listing(names, limit=20) or 'none'}."
            )
        return self.classify(self.task_features(images, task), task)

    def predict(self, images: Tensor, task: Task | str | None = None) -> Tensor:
        return self(images, task)

    def trace(self, images: Tensor, task: Task | None = None) -> dict[str, Tensor]:
        if task is None or not self.predicts_like(TaskMethod):
            return super().trace(images, task)
        features = self.task_features(images, task)
        return {"logits": self.classify(features, task), "features": features}
