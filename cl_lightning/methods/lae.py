"""Learning, accumulation and ensemble."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from cl_lightning.backbone.attachment import attend
from cl_lightning.backbone.vit import Backbone
from cl_lightning.core.errors import UserError
from cl_lightning.core.settings import Blocks, Share, Size, Whole
from cl_lightning.core.task import Batch, Task
from cl_lightning.methods.bases.head_method import HeadMethod
from cl_lightning.methods.bases.method import Callbacks, within
from cl_lightning.nn.attachments.block_modules import BlockModule, Tensors
from cl_lightning.nn.attachments.bottleneck import Bottleneck
from cl_lightning.nn.attachments.low_rank import LowRank
from cl_lightning.nn.attachments.prefix import Prefix, prepend
from cl_lightning.nn.head import TrainMask
from cl_lightning.nn.weight_set import RunningAverage, WeightSet


def calibrated(scores: Tensor, length: int) -> Tensor:
    """Return softmax(scores), with the first `length` weights of each row rescaled to sum to 1."""
    prefix, tokens = scores.float().softmax(-1).tensor_split([length], dim=-1)
    return torch.cat([prefix / prefix.sum(-1, keepdim=True).clamp(min=1e-12), tokens], dim=-1)


class CalibratedPrefix(Prefix):
    """A prefix s_K P_K, s_V P_V whose attention weights are not damped by the tokens'."""

    tokenwise = True

    def draw(self, blocks: int, backbone: Backbone) -> Tensors:
        shape = blocks, self.length, backbone.width
        return {
            "k": torch.empty(shape).uniform_(0, 0.01),
            "v": torch.empty(shape).uniform_(0, 0.01),
            "s_k": torch.ones(blocks, 1, 1),
            "s_v": torch.ones(blocks, 1, 1),
        }

    def attention(self, block: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        tensors = self.at.get(block)
        if not tensors:
            return attend(queries, keys, values)
        keys = prepend(tensors["s_k"] * tensors["k"], keys)
        values = prepend(tensors["s_v"] * tensors["v"], values)
        weights = calibrated(queries @ keys.mT / queries.shape[-1] ** 0.5, self.length)
        return weights.to(values.dtype) @ values


LAEModule = Literal["adapter", "lora", "prefix"]
#: Each kind at its usual size. All have learnable scales that start at 1.
KINDS: dict[LAEModule, Callable[[int | None], BlockModule]] = {
    "adapter": lambda size: Bottleneck(size or 5, "attention", "input", "gelu", learn_scale=True),
    "lora": lambda rank: LowRank(rank or 5, ("k", "v"), learn_scale=True),
    "prefix": lambda length: CalibratedPrefix(length or 10),
}


class LAE(HeadMethod):
    """A small module learns online, its slow average remembers, and the surer of the two predicts.

    Gao et al., "A Unified Continual Learning Framework with General Parameter-Efficient Tuning",
    ICCV 2023.

    Args:
        module: The kind of module.
        size: The adapter's width, LoRA's rank, or the prefix's length. If null: 5, 5 and 10.
        blocks: The blocks that hold the module, from 0.
        ema_decay: α, the share of the offline module that each optimiser step keeps.
        frozen_epochs: E_f. From the second task on, the head alone learns in the first so many
            epochs. If null, three fifths of `epochs`, rounded down.
    """

    def __init__(
        self,
        backbone: str = "vit_base_patch16_224.orig_in21k",
        *,
        module: LAEModule = "adapter",
        size: Size | None = None,
        blocks: Blocks = (0, 1, 2, 3, 4),
        ema_decay: Share = 0.9999,
        epochs: int = 5,
        frozen_epochs: Whole | None = None,
        lr: float = 2.8125e-3,
        head_lr: float | None = None,
        clip_norm: float | None = None,
        train_mask: TrainMask = "task",
        callbacks: Callbacks | None = None,
    ) -> None:
        if frozen_epochs is not None and frozen_epochs >= epochs:
            raise UserError(
                f"frozen_epochs is {frozen_epochs} of {epochs} epochs, so the module would never "
                "learn after the first task."
            )
        super().__init__(
            backbone,
            epochs=epochs,
            lr=lr,
            head_lr=head_lr,
            clip_norm=clip_norm,
            callbacks=callbacks,
            train_mask=train_mask,
        )
        self.kind = replace(KINDS[module](size), blocks=blocks)
        self.ema_decay = ema_decay
        self.frozen_epochs = 3 * epochs // 5 if frozen_epochs is None else frozen_epochs
        fresh = self.kind.fresh(self.backbone).items()
        # An adapter's biases are rows, [B, 1, size], which broadcast over the tokens.
        self.online = WeightSet(
            {name: tensor[:, None] if tensor.ndim == 2 else tensor for name, tensor in fresh}
        )
        self.offline: RunningAverage | None = None

    def add_task(self, task: Task) -> None:
        blocks = len(self.head.weights)
        super().add_task(task)
        if len(self.head.weights) > blocks:
            nn.init.normal_(self.head.weights[-1], std=0.001)
        if task.index == 1:
            self.offline = RunningAverage(self.online.tensors())

    def tuned(self, task: Task) -> list[nn.Parameter]:
        return list(self.online.parameters())

    def loss(self, batch: Batch, task: Task) -> Tensor:
        # Without a gradient, Adam leaves the module and its own moments alone.
        is_frozen = task.index > 0 and self.stage_epoch < self.frozen_epochs
        with torch.set_grad_enabled(not is_frozen):
            features = self.features(batch.inputs)
        return self.cross_entropy(features, batch, task)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        if self.offline and self.stage and self.stage.name == "train":
            self.offline.update(self.online.tensors(), self.ema_decay)

    def features(self, images: Tensor, module: Mapping[str, Tensor] | None = None) -> Tensor:
        """Return f(x) under a module, by default the online one, [N, D]."""
        return self.backbone(images, self.kind.using(module or self.online.tensors()))

    def ensemble(self, images: Tensor, online_features: Tensor, task: Task | None) -> Tensor:
        """Return log max(p, p̄), [N, C]: a score, and not the logarithm of a distribution."""
        experts = [online_features]
        if self.offline:
            experts.append(self.features(images, self.offline.tensors()))
        logits = torch.stack([within(self.head(features), task) for features in experts])
        return logits.float().log_softmax(2).amax(0)

    def forward(self, images: Tensor, task: Task | None = None) -> Tensor:
        return self.ensemble(images, self.features(images), task)

    def predict(self, images: Tensor, task: Task | str | None = None) -> Tensor:
        return self(images, self.find_task(task))

    def trace(self, images: Tensor, task: Task | None = None) -> dict[str, Tensor]:
        if not self.predicts_like(LAE):
            return super().trace(images, task)
        features = self.features(images)
        return {"logits": self.ensemble(images, features, task), "features": features}
