"""ESN."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from cl_lightning.backbone.loading.names import DEFAULT_BACKBONE
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.recipe import Recipe, cosine_sgd
from cl_lightning.core.settings import Count, NonNegative, Positive, Range, Size
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Batch, Task
from cl_lightning.core.tensors import uniform
from cl_lightning.methods.bases.method import Callbacks, Method
from cl_lightning.methods.esn.energy import (
    ClassAttentionBlock,
    EnergyForm,
    anchored_loss,
    vote,
    winners,
)
from cl_lightning.nn.attachments.prompt_tokens import InputTokens
from cl_lightning.nn.head import GrowingHead, local_labels, routed_logits
from cl_lightning.nn.routing.diagnostics import routing_diagnostics

TEMPERATURES = (0.001, 0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


class ESN(Method):
    """Each task has an isolated head with anchored energy, and temperatures vote on which to ask.

    Wang et al., "Isolation and Impartial Aggregation: A Paradigm of Incremental Learning without
    Interference", AAAI 2023.

    Args:
        prompt_length: P, the tokens of the prompt that all tasks share.
        freeze_prompt: Train the prompt with the first task only.
        energy: "paper": the anchor pins the largest logits. "released": the smallest.
        anchor: Δ, the energy that every head is pulled towards.
        anchor_weight: λ, the weight of that pull.
        temperatures: The candidates. The pool starts with the lowest, and each task may add one.
        shared_block: Let all tasks train one attention block, which is an ablation.
        epochs: Epochs per task.
        lr: SGD's learning rate in the first epoch.
        weight_decay: The decay of all that trains.
    """

    scenarios = ("class", "domain", "task")
    #: The candidates in ascending order, and whether each is in the pool.
    temperatures: Tensor
    pooled: Tensor

    def __init__(
        self,
        backbone: str = DEFAULT_BACKBONE,
        *,
        prompt_length: Size = 10,
        freeze_prompt: bool = True,
        energy: EnergyForm = "paper",
        anchor: Annotated[float, Range()] = -10.0,
        anchor_weight: NonNegative = 0.1,
        temperatures: Annotated[tuple[Positive, ...], Range(at_least=1)] = TEMPERATURES,
        shared_block: bool = False,
        epochs: Count = 30,
        lr: Positive = 0.01,
        weight_decay: NonNegative = 5e-4,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(backbone, callbacks)
        self.freeze_prompt = freeze_prompt
        self.shared_block = shared_block
        self.energy = energy
        self.anchor = anchor
        self.anchor_weight = anchor_weight
        self.epochs = epochs
        self.lr = lr
        self.weight_decay = weight_decay
        width = len(self.backbone.class_token)  # Each task's token starts from it.
        self.prompt = nn.Parameter(uniform(width**-0.5, prompt_length, width))
        self.task_tokens = nn.ParameterList()
        self.attention_blocks = nn.ModuleList()
        self.classifiers = GrowingHead(self.backbone.width)
        self.register_buffer("temperatures", torch.tensor(sorted(set(temperatures))).float())
        self.register_buffer("pooled", torch.arange(len(self.temperatures)) == 0)

    def default_recipe(self, task: Task) -> Recipe:
        return cosine_sgd(self.lr, self.weight_decay)

    def add_task(self, task: Task) -> None:
        self.task_tokens.append(nn.Parameter(self.backbone.class_token.detach().clone()))
        if not (self.shared_block and task.index):
            block = ClassAttentionBlock(self.backbone.width, self.backbone.num_heads)
            self.attention_blocks.append(block)
        self.classifiers.add_rows(task.classes)

    def stages(self, task: Task) -> list[Stage]:
        parameters = [
            self.task_tokens[task.index],
            *self._block(task).parameters(),
            self.classifiers.weights[task.index],
            self.classifiers.biases[task.index],
        ]
        if task.index == 0 or not self.freeze_prompt:
            parameters.append(self.prompt)
        loss = partial(self.loss, task=task)
        return [Stage("train", self.epochs, {"all": parameters}, self.default_recipe(task), loss)]

    def loss(self, batch: Batch, task: Task) -> Tensor:
        logits = self.head_logits(self.tokens(batch.inputs), task)
        labels = local_labels(batch.labels, task.classes)
        return anchored_loss(logits, labels, self.anchor, self.anchor_weight, self.energy)

    def on_task_end(self, boundary: Boundary) -> None:
        """Pool the temperature at which the new head wins most of its own training images."""
        if boundary.task.index == 0:
            return
        wins = torch.zeros(len(self.temperatures))
        for batch in boundary.batches("temperatures"):
            winning_heads = winners(self.all_logits(batch.inputs), self.temperatures)
            wins += (winning_heads == boundary.task.index).sum(0).cpu()
        self.pooled[int(boundary.sum(wins).argmax())] = True

    def tokens(self, images: Tensor) -> Tensor:
        """Return F(x): all prompted tokens before the final norm, [N, T, D]."""
        return self.backbone.raw_tokens(images, InputTokens(self.prompt[None]))

    def head_logits(self, tokens: Tensor, task: Task) -> Tensor:
        """Return z_t, [N, the task's classes]."""
        features = self._block(task)(self.task_tokens[task.index], tokens)
        return self.classifiers.block_logits(features, task.index)

    def all_logits(self, images: Tensor) -> list[Tensor]:
        tokens = self.tokens(images)
        return [self.head_logits(tokens, task) for task in self.tasks]

    def routed(self, images: Tensor, task: Task | None) -> tuple[Tensor, Tensor]:
        """Return the logits [N, C] of each image's head, and that head: voted for, or given."""
        heads = self.all_logits(images)
        routes = vote(heads, self.temperatures, self.pooled)
        if task is not None:
            routes = torch.full_like(routes, task.index)
        classes = [learned.classes for learned in self.tasks]
        return routed_logits(heads, routes, classes), routes

    def forward(self, images: Tensor, task: Task | None = None) -> Tensor:
        logits, _ = self.routed(images, task)
        return logits

    def predict(self, images: Tensor, task: Task | str | None = None) -> Tensor:
        return self(images, self.find_task(task))

    def trace(self, images: Tensor, task: Task | None = None) -> dict[str, Tensor]:
        logits, routes = self.routed(images, task)
        return {"logits": logits, "routes": routes}

    def diagnose(self, trace: Mapping[str, Tensor], batch: Batch, task: Task) -> dict[str, Tensor]:
        if task.scenario == "task":
            return {}  # The task was given, so nothing was routed.
        return routing_diagnostics(trace["routes"], task.index, len(self.tasks))

    def diagnostics(self) -> dict[str, Any]:
        pool = self.temperatures[self.pooled].tolist()
        return {"temperature_pool": [round(temperature, 6) for temperature in pool]}

    def _block(self, task: Task) -> nn.Module:
        return self.attention_blocks[0 if self.shared_block else task.index]
