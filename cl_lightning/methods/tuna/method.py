"""TUNA."""

import math
from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.core.recipe import cosine_sgd
from cl_lightning.core.settings import Count, Fraction, NonNegative, Positive, Size
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Batch, Task
from cl_lightning.methods.bases.method import Callbacks, within
from cl_lightning.methods.bases.traced import TracedMethod
from cl_lightning.methods.tuna.cosine_alignment import CosineAlignment
from cl_lightning.nn.attachments.bottleneck import adapted, adaptformer
from cl_lightning.nn.routing.keys import cosines
from cl_lightning.nn.weight_set import ModuleBank


def merged(adapters: Tensor) -> Tensor:
    """Return the largest of [T, ...] among those with the sign of the sum, number by number."""
    return torch.where(adapters.sum(0) > 0, adapters.amax(0), adapters.amin(0))


def overlap(ups: Tensor) -> Tensor:
    """Return Σ_{i<t} of the blocks' mean |v_t · v_i|, for all tasks' W_up, [T, B, r, D]."""
    v = F.normalize(ups, dim=2).mean(3)
    return (v[:-1] * v[-1]).sum(2).abs().mean(1).sum()


class TUNA(TracedMethod):
    """Keeps an adapter's state after each task. The surest state and a universal one predict.

    Wang, Zhou and Ye, "Integrating Task-Specific and Universal Adapters for Pre-Trained
    Model-based Class-Incremental Learning", ICCV 2025.

    Args:
        universal: "latest": the newest adapter, as in the authors' code and logs. "merged": all
            adapters merged, as in the paper, which costs one more pass.
        bottleneck: The adapter's width.
        dropout: The dropout inside it.
        scale: s, the factor on the cosines.
        margin: m, what training takes off the true class's cosine.
        overlap_weight: The weight of the orthogonality loss, before its factor e^−(t+1).
        epochs: Epochs per task.
        lr: SGD's learning rate in the first epoch.
        weight_decay: The decay of all that trains.
        callbacks: Changes to the boundary callback `alignment`; null switches it off.
    """

    scenarios = ("class", "task")

    def __init__(
        self,
        backbone: str = "vit_base_patch16_224.augreg_in21k",
        universal: Literal["latest", "merged"] = "latest",
        bottleneck: Size = 16,
        dropout: Fraction = 0.1,
        scale: Positive = 20.0,
        margin: NonNegative = 0.0,
        overlap_weight: NonNegative = 0.001,
        epochs: Count = 15,
        lr: Positive = 0.01,
        weight_decay: NonNegative = 5e-4,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(backbone, callbacks)
        self.universal, self.overlap_weight = universal, overlap_weight
        self.scale, self.margin = scale, margin
        self.epochs, self.sgd = epochs, cosine_sgd(lr, weight_decay)
        self.kind, self.adapters = adaptformer(bottleneck, dropout), ModuleBank()
        self.class_rows = nn.ParameterList()

    @classmethod
    def default_callbacks(cls) -> dict[str, BoundaryCallback]:
        return {"alignment": CosineAlignment()}

    def add_task(self, task: Task) -> None:
        self.adapters.append(self.adapters[-1] if task.index else self.kind.fresh(self.backbone))
        self.class_rows.append(0.02 * torch.randn(len(task.classes), self.backbone.width))

    def stages(self, task: Task) -> list[Stage]:
        trained = [*self.adapters[task.index].values(), self.class_rows[task.index]]
        loss = partial(self.loss, task=task)
        return [Stage("train", self.epochs, {"all": trained}, self.sgd, loss)]

    def loss(self, batch: Batch, task: Task) -> Tensor:
        logits = self.cosine_logits(self.task_features(batch.inputs, task))
        logits = logits - self.scale * self.margin * F.one_hot(batch.labels, logits.shape[1])
        weight = self.overlap_weight * math.exp(-task.index - 1)
        penalty = weight * overlap(
            torch.stack([self.adapters[x.index]["w_up"] for x in self.tasks])
        )
        return F.cross_entropy(within(logits, task), batch.labels, reduction="none") + penalty

    def cosine_logits(self, features: Tensor) -> Tensor:
        """Return s cos(h, w_c), [N, C]."""
        return self.scale * cosines(features, torch.cat(list(self.class_rows)))

    def task_features(self, images: Tensor, task: Task) -> Tensor:
        return adapted(self.backbone, images, self.kind, self.adapters[task.index], self.training)

    def features(self, images: Tensor) -> Tensor:
        return self.trace(images)["features"]

    def trace(self, images: Tensor, task: Task | None = None) -> dict[str, Tensor]:
        """Its logits are log(p_i* + p_uni). A given task is i*."""
        features = torch.stack([self.task_features(images, x) for x in self.tasks])
        logs = torch.stack([self.cosine_logits(x) for x in features]).log_softmax(2)
        routes = (logs.exp() * logs).sum(2).argmax(0)  # The least entropy.
        if task is not None:
            routes = torch.full_like(routes, task.index)
        universal = logs[-1]
        if self.universal == "merged" and len(self.tasks) > 1:
            adapter = {name: merged(x) for name, x in self.adapters.stacked().items()}
            shared = adapted(self.backbone, images, self.kind, adapter, self.training)
            universal = self.cosine_logits(shared).log_softmax(1)
        chosen = routes, torch.arange(routes.shape[0], device=routes.device)
        logits = torch.stack([logs[chosen], universal]).logsumexp(0)
        return {"logits": within(logits, task), "features": features[chosen], "routes": routes}
