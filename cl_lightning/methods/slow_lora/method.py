"""SlowLoRA."""

from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.backbone.attachment import attend
from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.callbacks.damped_merging import DampedMerging
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.recipe import Recipe, Schedule
from cl_lightning.core.settings import Blocks, Count, Positive, Size
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Batch, Task
from cl_lightning.methods.bases.method import Callbacks
from cl_lightning.methods.bases.readout_method import ReadoutMethod
from cl_lightning.methods.slow_lora.merged_update import MergedUpdate
from cl_lightning.nn.attachments.block_modules import Tensors
from cl_lightning.nn.attachments.low_rank import LowRank
from cl_lightning.nn.head import CosineHead, local_labels
from cl_lightning.nn.statistics import class_means
from cl_lightning.nn.weight_set import WeightSet
from cl_lightning.readouts.drift import Drift
from cl_lightning.readouts.means import Discriminant


@dataclass(eq=False)
class _TemperedLowRank(LowRank):
    tokenwise = True
    attention_scale: float = 1.0

    def attention(self, block: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return attend(self.attention_scale * queries, keys, values)


class SlowLoRA(ReadoutMethod):
    """Trains fast weights by LoRA, and predicts by a discriminant on slow ones that follow them.

    This project's own combination of published ideas, which docs/slow-lora.md credits.

    Args:
        rank: The rank of a task's update to qkv and to both layers of the MLP.
        merged_rank: The rank to which the fast and the slow ΔW are cut. It sets the state's size.
        blocks: The blocks that are updated, from 0. If null, all.
        attention_scale: A factor on the attention's logits. Below 1 it suits images that have
            fewer patches than in pretraining.
        scale: The factor on the cosines of the head that a task trains with.
        drift_ridge: The pull of the drift map towards the identity, counted in images. If null,
            old classes stay as they were measured.
        shrinkage: What the discriminant adds to each variance, as a multiple of their mean.
        epochs: Epochs per task.
        lr: The update's learning rate under AdamW, in the first epoch.
        head_lr: The head's learning rate.
        callbacks: Changes to the boundary callback `merging`; null predicts with the fast weights.
    """

    def __init__(
        self,
        backbone: str = "vit_base_patch16_224.augreg_in21k",
        *,
        rank: Size = 16,
        merged_rank: Size = 64,
        blocks: Blocks | None = None,
        attention_scale: Positive = 1.0,
        scale: Positive = 12.0,
        drift_ridge: Positive | None = 3.0,
        shrinkage: Positive = 0.03,
        epochs: Count = 3,
        lr: Positive = 2.5e-4,
        head_lr: Positive = 1.5e-3,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(backbone, Discriminant(shrinkage), callbacks)
        self.scale = scale
        self.epochs = epochs
        self.lr = lr
        self.head_lr = head_lr
        self.kind = _TemperedLowRank(
            rank, ("qkv", "fc1", "fc2"), blocks=blocks, attention_scale=attention_scale
        )
        like = self.kind.fresh(self.backbone)
        self.fast = MergedUpdate(self.kind, like, merged_rank)
        self.slow = MergedUpdate(self.kind, like, merged_rank)
        self.share = nn.Parameter(torch.zeros(()))
        self.drift = Drift(drift_ridge) if drift_ridge else None

    @classmethod
    def default_callbacks(cls) -> dict[str, BoundaryCallback]:
        return {"merging": DampedMerging(0.25)}

    def default_recipe(self, task: Task) -> Recipe:
        return Recipe(
            torch.optim.AdamW, lr=self.lr, rates={"head": self.head_lr}, schedule=Schedule("cosine")
        )

    def add_task(self, task: Task) -> None:
        super().add_task(task)
        self.update = WeightSet(self.kind.fresh(self.backbone))
        # Only this task's training uses this head. It starts from the centred class means.
        self.cosine_head = CosineHead(self.scale)
        self.cosine_head.add_rows(torch.zeros(len(task.classes), self.feature_width))
        if self.drift:
            self.drift.begin_task(self.feature_width)

    def on_task_start(self, boundary: Boundary) -> None:
        features, labels = boundary.collect(self.features, "features before the task")
        means = class_means(features, labels, boundary.task.classes)
        self.cosine_head.weights[0].copy_(F.normalize(means - means.mean(0)))
        if self.drift and boundary.task.index:
            self.drift.remember(features)

    def tuned(self, task: Task) -> list[nn.Parameter]:
        return list(self.update.parameters())

    def damped(self, task: Task) -> list[nn.Parameter]:
        """Return the share of the way from the slow weights to the fast: 0, and 1 once trained."""
        return [self.share]

    def stages(self, task: Task) -> list[Stage]:
        # One class has no rival to be told from, and so nothing to train on.
        epochs = self.epochs if len(task.classes) > 1 else 0
        groups = {"tuned": self.tuned(task), "head": self.cosine_head.parameters_of(0)}
        loss = partial(self.loss, task=task)
        return [Stage("train", epochs, groups, self.default_recipe(task), loss)]

    def loss(self, batch: Batch, task: Task) -> Tensor:
        features = self._features(batch.inputs, self.fast.tensors() | self.update.tensors())
        logits = self.cosine_head(features)
        return F.cross_entropy(logits, local_labels(batch.labels, task.classes), reduction="none")

    def on_stage_end(self, boundary: Boundary, stage: str) -> None:
        self.share.fill_(1.0 if len(boundary.task.classes) > 1 else 0.0)

    def on_task_end(self, boundary: Boundary) -> None:
        self.fast.add(self.update.tensors(), boundary)
        self.slow.follow(self.fast, self.share.item(), boundary)
        self.share.zero_()
        features, labels = boundary.collect(self.features, "class features")
        if self.drift:
            self.drift.carry(self.classifier, boundary, features)
        self.classifier.learn(boundary, features, labels)

    def features(self, images: Tensor) -> Tensor:
        """Return the feature under the slow weights. Its length is √D, which suits the jitter."""
        return self._features(images, self.slow.tensors())

    def _features(self, images: Tensor, tensors: Tensors) -> Tensor:
        features = self.backbone(images, self.kind.using(tensors)).float()
        return F.normalize(features) * self.feature_width**0.5
