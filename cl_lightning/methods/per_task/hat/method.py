"""Hard attention to the task."""

from typing import Annotated, Any

import torch
from torch import Tensor, nn

from cl_lightning.core.boundary import Boundary
from cl_lightning.core.errors import UserError
from cl_lightning.core.recipe import ParameterGroup
from cl_lightning.core.settings import Count, Fraction, NonNegative, Positive, Range, Whole
from cl_lightning.core.task import Batch, Task
from cl_lightning.methods.bases.method import Callbacks
from cl_lightning.methods.bases.task_method import TaskMethod
from cl_lightning.methods.per_task.hat import hard_attention as hat


class HAT(TaskMethod):
    """One backbone trains; each task gates its channels, and later tasks may not change those.

    Serrà et al., "Overcoming Catastrophic Forgetting with Hard Attention to the Task", ICML 2018,
    as a baseline of Xue et al., CVPR 2022. Norms and residuals mix channels, so it still forgets.

    Args:
        s_max: The gates' steepness at inference, which training anneals towards in each epoch.
        sparsity_weight: The weight of the penalty on using free channels.
        mask_lr: The learning rate of the gates' embeddings.
    """

    #: c, the largest gate that any finished task gave each channel, [blocks, D].
    cumulative: Tensor

    def __init__(
        self,
        backbone: str = "deit-tiny",
        *,
        s_max: Annotated[float, Range(at_least=1)] = 400.0,
        sparsity_weight: NonNegative = 0.75,
        mask_lr: Positive = 0.025,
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
        if self.backbone.pools_patches:
            raise UserError(
                f"HAT gates the channels of the class token, but {self.backbone.name} pools its "
                "patches, which mixes the channels of old tasks with the others."
            )
        self.s_max = s_max
        self.sparsity_weight = sparsity_weight
        self.mask_lr = mask_lr
        self.s = s_max
        #: e for each trained task, by its index.
        self.embeddings = nn.ParameterDict()
        self.register_buffer("cumulative", torch.zeros(self.backbone.depth, self.backbone.width))

    def embedding(self, task: Task) -> nn.Parameter:
        return self.embeddings[str(task.index)]

    def grow(self, task: Task) -> None:
        # HAT's usual N(0, 1) would shut half of the pretrained channels.
        self.embeddings[str(task.index)] = nn.Parameter(2 * torch.rand(self.cumulative.shape))

    def protection(self) -> dict[str, Tensor]:
        """Return the factor on the update of each tensor that trains. The first task has none."""
        names = self.backbone.tunable() if len(self.embeddings) > 1 else ()
        factors = {name: hat.protection(name, self.cumulative) for name in names}
        return {name: factor for name, factor in factors.items() if factor is not None}

    def tuned(self, task: Task) -> list[nn.Parameter]:
        weights = self.backbone.tunable()
        if len(self.embeddings) <= 1:
            return list(weights.values())
        # Where old tasks have taken all of a block's channels, nothing is left to train.
        return [weights[name] for name, factor in self.protection().items() if factor.any()]

    def mask_group(self, task: Task) -> ParameterGroup:
        return {"params": [self.embedding(task)], "lr": self.mask_lr}

    def gated(self, images: Tensor, gates: Tensor) -> Tensor:
        token = self.backbone.raw_class_token(images, hat.Gated(gates))
        return self.backbone.pool(token[:, None] * gates[-1])

    def adapted(self, images: Tensor, task: Task) -> Tensor:
        return self.gated(images, hat.gates(self.embedding(task), self.s_max))

    def loss(self, batch: Batch, task: Task) -> Tensor:
        gates = hat.gates(self.embedding(task), self.s)
        penalty = self.sparsity_weight * hat.capacity_used(gates, self.cumulative)
        return self.cross_entropy(self.gated(batch.inputs, gates), batch.labels, task) + penalty

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # One s for all the batches of a step, since their gradients are compensated together.
        first = batch_idx - batch_idx % self.trainer.accumulate_grad_batches
        self.s = hat.annealed(self.s_max, first, int(self.trainer.num_training_batches))

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        embedding = self.embedding(self.tasks[-1])
        if embedding.grad is not None:
            embedding.grad *= hat.compensation(embedding.detach(), self.s, self.s_max)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        # The finished update is scaled: AdamW undoes a scaled gradient, and decays regardless.
        weights, factors = self.backbone.tunable(), self.protection()
        before = {name: weights[name].detach().clone() for name in factors}
        super().optimizer_step(*args, **kwargs)
        with torch.no_grad():
            for name, factor in factors.items():
                weights[name].copy_(before[name].lerp_(weights[name], factor))
            self.embedding(self.tasks[-1]).clamp_(-hat.EMBEDDING_LIMIT, hat.EMBEDDING_LIMIT)

    def on_task_end(self, boundary: Boundary) -> None:
        task = boundary.task
        if not task.pretrained:
            gates = hat.gates(self.embedding(task), self.s_max)
            self.cumulative = torch.maximum(self.cumulative, gates)
            boundary.log({"masks/capacity_used": float(self.cumulative.mean())})
