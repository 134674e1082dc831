"""What both variants of S-Prompts share."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.core.boundary import Boundary
from cl_lightning.core.recipe import Recipe, cosine_sgd
from cl_lightning.core.settings import Count, NonNegative, Positive, Size
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Batch, Task
from cl_lightning.core.tensors import uniform
from cl_lightning.methods.bases.method import Callbacks, Method, within
from cl_lightning.nn.attachments.prompt_tokens import InputTokens
from cl_lightning.nn.routing.centres import Distance, fit_centres, nearest_owner
from cl_lightning.nn.routing.diagnostics import routing_diagnostics

OptimizerName = Literal["sgd", "adam"]


class SPrompts(Method):
    """Each task has its own prompt, and a test image takes that of the nearest k-means centre.

    Args:
        prompt_length: The tokens of a task's image prompt.
        num_centres: K, the centres of a task.
        distance: How the nearest centre is measured. The authors' code uses L1.
        augment_centres: Fit the centres on images that are augmented as in training.
        epochs: Epochs per task.
        lr: The learning rate.
        first_epochs: The epochs of the first task, if they differ.
        first_lr: The learning rate of the first task, if it differs.
        optimizer: "sgd" has momentum 0.9 and a cosine decay. "adam" keeps its rate.
        weight_decay: The decay in the first task, and in later ones.
        clip_norm: The limit on the gradient's L2 norm.
    """

    #: The centres of each task's unprompted features, [T, K, width of g].
    centres: Tensor

    def __init__(
        self,
        backbone: str,
        *,
        prompt_length: Size = 10,
        num_centres: Size = 5,
        distance: Distance = "l1",
        augment_centres: bool = True,
        epochs: Count = 20,
        lr: Positive = 0.01,
        first_epochs: Count | None = None,
        first_lr: Positive | None = None,
        optimizer: OptimizerName = "sgd",
        weight_decay: tuple[NonNegative, NonNegative] = (5e-4, 2e-4),
        clip_norm: Positive | None = None,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(backbone, callbacks)
        self.prompt_length = prompt_length
        self.distance = distance
        self.augment_centres = augment_centres
        self.epochs = epochs
        self.lr = lr
        self.first_epochs = first_epochs or epochs
        self.first_lr = first_lr or lr
        self.optimizer_name = optimizer
        self.weight_decay = weight_decay
        self.clip_norm = clip_norm
        self.prompts = nn.ParameterList()
        self.register_buffer("centres", torch.zeros(0, num_centres, self.backbone.width))

    @abstractmethod
    def classifier_parameters(self, task: Task) -> list[nn.Parameter]:
        """Return what the task trains beside its image prompt."""

    @abstractmethod
    def loss(self, batch: Batch, task: Task) -> Tensor:
        """Return the cross-entropy of each image, [N]."""

    @abstractmethod
    def classify(self, features: Tensor, routes: Tensor) -> Tensor:
        """Score all classes so far, [N, C], for features that were prompted by `routes`."""

    def default_recipe(self, task: Task) -> Recipe:
        first_decay, later_decay = self.weight_decay
        lr = self.lr if task.index else self.first_lr
        decay = later_decay if task.index else first_decay
        if self.optimizer_name == "sgd":
            return replace(cosine_sgd(lr, decay), clip_norm=self.clip_norm)
        return Recipe(torch.optim.Adam, lr=lr, weight_decay=decay, clip_norm=self.clip_norm)

    def add_task(self, task: Task) -> None:
        width = self.backbone.width
        self.prompts.append(nn.Parameter(uniform(width**-0.5, self.prompt_length, width)))
        self.centres = F.pad(self.centres, (0, 0, 0, 0, 0, 1))

    def planned_epochs(self, task: Task) -> int:
        return self.epochs if task.index else self.first_epochs

    def stages(self, task: Task) -> list[Stage]:
        groups = {"all": [self.prompts[task.index], *self.classifier_parameters(task)]}
        loss = partial(self.loss, task=task)
        return [Stage("train", self.planned_epochs(task), groups, self.default_recipe(task), loss)]

    def on_task_end(self, boundary: Boundary) -> None:
        features, _ = boundary.collect(self.query, "centres", self.augment_centres)
        fit = partial(fit_centres, count=self.centres.shape[1], seed=int(torch.randint(2**31, ())))
        [centres] = boundary.map(fit, [features], "k-means")
        self.centres[boundary.task.index].copy_(centres)

    def query(self, images: Tensor) -> Tensor:
        """Return g(x): the unprompted feature at unit length."""
        return F.normalize(self.backbone(images).float(), dim=1)

    def route(self, images: Tensor) -> Tensor:
        """Return the task with the nearest centre, [N]. One in training has no centres yet."""
        fitted = self.centres.abs().sum((1, 2)) > 0
        return nearest_owner(self.query(images), self.centres, self.distance, fitted)

    def prompted(self, images: Tensor, prompts: Tensor) -> Tensor:
        """Return f(x) under prompts [N or 1, L, D]. CLIP's first norm applies to them too."""
        return self.backbone.cached_per_image(
            images, InputTokens(self.backbone.input_norm(prompts))
        )

    def task_features(self, images: Tensor, task: Task) -> Tensor:
        return self.prompted(images, self.prompts[task.index][None])

    def features(self, images: Tensor, routes: Tensor | None = None) -> Tensor:
        routes = self.route(images) if routes is None else routes
        return self.prompted(images, torch.stack(list(self.prompts))[routes])

    def routes_for(self, images: Tensor, task: Task | None) -> Tensor:
        """Return each image's route, [N]: the given task, or else the nearest centre's."""
        if task is None:
            return self.route(images)
        return torch.full((images.shape[0],), task.index, device=images.device)

    def forward(self, images: Tensor, task: Task | None = None) -> Tensor:
        routes = self.routes_for(images, task)
        return within(self.classify(self.features(images, routes), routes), task)

    def predict(self, images: Tensor, task: Task | str | None = None) -> Tensor:
        return self(images, self.find_task(task))

    def trace(self, images: Tensor, task: Task | None = None) -> dict[str, Tensor]:
        routes = self.routes_for(images, task)
        features = self.features(images, routes)
        logits = within(self.classify(features, routes), task)
        return {"logits": logits, "features": features, "routes": routes}

    def diagnose(self, trace: Mapping[str, Tensor], batch: Batch, task: Task) -> dict[str, Tensor]:
        if task.scenario == "task":
            return {}  # The task was given, so nothing was routed.
        return routing_diagnostics(trace["routes"], task.index, len(self.tasks))
