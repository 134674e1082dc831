"""EvoPrompt."""

from typing import Any

import torch
from torch import Tensor, nn

from cl_lightning.backbone.loading.names import DEFAULT_BACKBONE
from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.core.settings import Count, Positive, Size
from cl_lightning.core.task import Batch, Task
from cl_lightning.methods.bases.head_method import HeadMethod
from cl_lightning.methods.bases.method import Callbacks
from cl_lightning.methods.evoprompt.compositional_init import CompositionalInit
from cl_lightning.methods.evoprompt.memory import AccumulatingPrompts, PromptMemory
from cl_lightning.methods.evoprompt.prompt_fusion import PromptFusion
from cl_lightning.nn.head import Reduction


class EvoPrompt(HeadMethod):
    """A small memory turns each image's query into prompts, and is fused after every task.

    Kurniawan et al., "Evolving Parameterized Prompt Memory for Continual Learning", AAAI 2024.

    A task goes through three steps:

    1. Compositional classifier initialisation starts its head rows (`CompositionalInit`).
    2. The working memory (`PromptMemory`) and those rows train on the cross-entropy.
    3. The working memory is aligned with the reference memory, which is its state before the
       task, and the two are fused (`PromptFusion`).

    Args:
        hidden_nodes: H, the number of keys in each block's memory.
        prompt_length: L, the tokens added at each block. 2 gives EvoPrompt-S.
        first_task_epochs: The first task's epochs, if they differ. The memory starts at random, so
            short tasks leave it unsettled, and its features still move under the first head rows.
        train_mask: Limit the loss to the current task's head rows.
        domain_reduce: How prediction merges the rows that a class has in several domains.
        callbacks: Changes to the boundary callbacks `cci` and `fusion`; null switches one off.

    Examples:
        >>> import cl_lightning as cl
        >>> method = cl.EvoPrompt("test_vit:random", prompt_length=2, callbacks={"cci": None})
        >>> list(method.callbacks)
        ['fusion']
    """

    reads_queries = True

    def __init__(
        self,
        backbone: str = DEFAULT_BACKBONE,
        *,
        hidden_nodes: Size = 16,
        prompt_length: Size = 5,
        epochs: Count = 20,
        first_task_epochs: Count | None = None,
        lr: Positive = 0.005,
        head_lr: Positive | None = None,
        clip_norm: Positive | None = 1.0,
        train_mask: bool = True,
        domain_reduce: Reduction = "mean",
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(
            backbone,
            epochs=epochs,
            lr=lr,
            head_lr=head_lr,
            clip_norm=clip_norm,
            callbacks=callbacks,
            head_init="uniform",
        )
        self.first_task_epochs = first_task_epochs
        self.domain_reduce = domain_reduce
        self.limits_loss_to_task = train_mask
        depth, width = self.backbone.depth, self.backbone.width
        self.memory = PromptMemory(depth, width, hidden_nodes, prompt_length)

    @classmethod
    def default_callbacks(cls) -> dict[str, BoundaryCallback]:
        return {"cci": CompositionalInit(), "fusion": PromptFusion()}

    def add_task(self, task: Task) -> None:
        # A known class in a new domain gets a new row too.
        self.head.add_rows(task.classes)

    def planned_epochs(self, task: Task) -> int:
        if task.index == 0 and self.first_task_epochs is not None:
            return self.first_task_epochs
        return self.epochs

    def tuned(self, task: Task) -> list[nn.Parameter]:
        return list(self.memory.parameters())

    def head_parameters(self, task: Task) -> list[nn.Parameter]:
        if self.limits_loss_to_task:
            return super().head_parameters(task)
        return list(self.head.parameters())

    def loss(self, batch: Batch, task: Task) -> Tensor:
        classes = task.classes if self.limits_loss_to_task else None
        return self.head.loss(self.row_logits(batch.inputs), batch.labels, classes)

    @torch.no_grad()
    def query(self, images: Tensor) -> Tensor:
        """Return q(x): the unprompted class token before the final norm, [N, D]."""
        return self.backbone.raw_class_token(images)

    def features(self, images: Tensor, queries: Tensor | None = None) -> Tensor:
        """Return f(x): the prompted class token after the final norm, [N, D]."""
        if queries is None:
            queries = self.query(images)
        return self.backbone(images, AccumulatingPrompts(self.memory(queries).unbind(1)))

    def row_logits(self, images: Tensor, queries: Tensor | None = None) -> Tensor:
        """Return z = W f(x) + c, [N, rows]."""
        return self.head(self.features(images, queries))

    def class_logits(self, row_logits: Tensor) -> Tensor:
        """Merge each class's rows over the domains, [N, rows] → [N, C]."""
        return self.head.class_logits(row_logits, self.domain_reduce)

    def classify(self, features: Tensor) -> Tensor:
        return self.class_logits(self.head(features))

    def diagnostics(self) -> dict[str, Any]:
        return {"memory_parameters": self.memory.keys.numel() + self.memory.values.numel()}
