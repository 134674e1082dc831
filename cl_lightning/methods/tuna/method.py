"""TUNA."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.core.recipe import Recipe, cosine_sgd
from cl_lightning.core.settings import Count, Fraction, NonNegative, Positive, Size
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Batch, Task
from cl_lightning.methods.bases.method import Callbacks, Method, within
from cl_lightning.methods.tuna.cosine_alignment import CosineAlignment
from cl_lightning.nn.attachments.bottleneck import adapted, adaptformer
from cl_lightning.nn.head import CosineHead
from cl_lightning.nn.routing.diagnostics import routing_diagnostics
from cl_lightning.nn.weight_set import ModuleBank


def merged(adapters: Tensor) -> Tensor:
    """Return the largest of [T, ...] among those with the sign of the sum, number by number."""
    return torch.where(adapters.sum(0) > 0, adapters.amax(0), adapters.amin(0))


def overlap(ups: Tensor) -> Tensor:
    """Return Σ_{i<t} of the blocks' mean |v_t · v_i|, for all tasks' W_up, [T, B, r, D]."""
    v = F.normalize(ups, dim=2).mean(3)
    return (v[:-1] * v[-1]).sum(2).abs().mean(1).sum()


class TUNA(Method):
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
        *,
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
        self.universal = universal
        self.overlap_weight = overlap_weight
        self.margin = margin
        self.epochs = epochs
        self.lr = lr
        self.weight_decay = weight_decay
        self.kind = adaptformer(bottleneck, dropout)
        self.adapters = ModuleBank()
        self.cosine_head = CosineHead(scale)

    @classmethod
    def default_callbacks(cls) -> dict[str, BoundaryCallback]:
        return {"alignment": CosineAlignment()}

    def default_recipe(self, task: Task) -> Recipe:
        return cosine_sgd(self.lr, self.weight_decay)

    def add_task(self, task: Task) -> None:
        self.adapters.append(self.adapters[-1] if task.index else self.kind.fresh(self.backbone))
        self.cosine_head.add_rows(0.02 * torch.randn(len(task.classes), self.backbone.width))

    def stages(self, task: Task) -> list[Stage]:
        trained = [*self.adapters[task.index].values(), *self.cosine_head.parameters_of(task.index)]
        loss = partial(self.loss, task=task)
        return [Stage("train", self.epochs, {"all": trained}, self.default_recipe(task), loss)]

    def loss(self, batch: Batch, task: Task) -> Tensor:
        logits = self.cosine_logits(self.task_features(batch.inputs, task))
        margins = self.cosine_head.scale * self.margin * F.one_hot(batch.labels, logits.shape[1])
        loss = F.cross_entropy(within(logits - margins, task), batch.labels, reduction="none")
        ups = torch.stack([self.adapters[index]["w_up"] for index in range(len(self.adapters))])
        return loss + self.overlap_weight * math.exp(-task.index - 1) * overlap(ups)

    def cosine_logits(self, features: Tensor) -> Tensor:
        """Return s cos(h, w_c), [N, C]."""
        return self.cosine_head(features)

    def task_features(self, images: Tensor, task: Task) -> Tensor:
        return adapted(self.backbone, images, self.kind, self.adapters[task.index], self.training)

    def routed(self, images: Tensor, task: Task | None) -> tuple[Tensor, Tensor, Tensor]:
        """Return log(p_i* + p_uni), [N, C], the features under adapter i*, [N, D], and i*, [N].

        i* is the given task, or else the adapter whose prediction has the least entropy.
        """
        features = torch.stack([self.task_features(images, learned) for learned in self.tasks])
        logits = torch.stack([self.cosine_logits(of_adapter) for of_adapter in features])
        log_probabilities = logits.log_softmax(2)  # [T, N, C]
        negative_entropies = (log_probabilities.exp() * log_probabilities).sum(2)
        routes = negative_entropies.argmax(0)
        if task is not None:
            routes = torch.full_like(routes, task.index)
        universal = log_probabilities[-1]
        if self.universal == "merged" and len(self.tasks) > 1:
            adapter = {name: merged(stack) for name, stack in self.adapters.stacked().items()}
            merged_features = adapted(self.backbone, images, self.kind, adapter, self.training)
            universal = self.cosine_logits(merged_features).log_softmax(1)
        rows = torch.arange(routes.shape[0], device=routes.device)
        scores = torch.stack([log_probabilities[routes, rows], universal]).logsumexp(0)
        return within(scores, task), features[routes, rows], routes

    def features(self, images: Tensor) -> Tensor:
        _, features, _ = self.routed(images, task=None)
        return features

    def forward(self, images: Tensor, task: Task | None = None) -> Tensor:
        logits, _, _ = self.routed(images, task)
        return logits

    def predict(self, images: Tensor, task: Task | str | None = None) -> Tensor:
        return self(images, self.find_task(task))

    def trace(self, images: Tensor, task: Task | None = None) -> dict[str, Tensor]:
        logits, features, routes = self.routed(images, task)
        return {"logits": logits, "features": features, "routes": routes}

    def diagnose(self, trace: Mapping[str, Tensor], batch: Batch, task: Task) -> dict[str, Tensor]:
        if task.scenario == "task":
            return {}  # The task was given, so nothing was routed.
        return routing_diagnostics(trace["routes"], task.index, len(self.tasks))
