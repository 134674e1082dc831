"""Learning, accumulation and ensemble."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from cl_lightning.core.batch import Batch
from cl_lightning.core.errors import UserError, check_choice, check_range
from cl_lightning.core.task import Task
from cl_lightning.methods.bases.head_method import HeadMethod
from cl_lightning.methods.bases.method import Callbacks, within
from cl_lightning.nn.attachments.block_modules import for_all_images
from cl_lightning.nn.attachments.lae_modules import LAE_KINDS, LAEModule
from cl_lightning.nn.head import TrainMask
from cl_lightning.nn.weight_set import RunningAverage, WeightSet


class LAE(HeadMethod):
    """A small module learns online, its slow average remembers, and the surer of the two predicts.

    Gao et al., "A Unified Continual Learning Framework with General Parameter-Efficient Tuning",
    ICCV 2023.

    Args:
        backbone: A preset, a timm name, a Hugging Face repository, a folder or a file.
        module: The kind of module.
        size: The adapter's width, LoRA's rank, or the prefix's length. If null: 5, 5 and 10.
        blocks: The blocks that hold the module, from 0.
        ema_decay: α, the share of the offline module that each optimiser step keeps.
        epochs: Epochs per task.
        frozen_epochs: E_f. From the second task on, the head alone learns in the first so many
            epochs. If null, three fifths of `epochs`, rounded down.
        lr: Adam's learning rate.
        head_lr: The head's learning rate, if it differs from `lr`.
        clip_norm: The limit on the gradient's L2 norm.
        train_mask: The classes that compete in the loss: the task's, or those in the batch.
        callbacks: Boundary callbacks to add, by name.
    """

    def __init__(
        self,
        backbone: str = "vit_base_patch16_224.orig_in21k",
        module: LAEModule = "adapter",
        size: int | None = None,
        blocks: tuple[int, ...] = (0, 1, 2, 3, 4),
        ema_decay: float = 0.9999,
        epochs: int = 5,
        frozen_epochs: int | None = None,
        lr: float = 2.8125e-3,
        head_lr: float | None = None,
        clip_norm: float | None = None,
        train_mask: TrainMask = "task",
        callbacks: Callbacks | None = None,
    ) -> None:
        check_choice("module", module, LAEModule)
        check_range("size", size, at_least=1)
        check_range("the number of blocks", len(blocks), at_least=1)
        check_range("ema_decay", ema_decay, at_least=0, at_most=1)
        check_range("frozen_epochs", frozen_epochs, at_least=0)
        if frozen_epochs is not None and frozen_epochs >= epochs:
            raise UserError(
                f"frozen_epochs is {frozen_epochs} of {epochs} epochs, so the module would never "
                "learn after the first task."
            )
        super().__init__(backbone, epochs, lr, head_lr, clip_norm, callbacks, train_mask=train_mask)
        self.backbone.check_blocks("blocks", blocks)
        self.kind, usual_size = LAE_KINDS[module]
        self.blocks, self.ema_decay = blocks, ema_decay
        self.frozen_epochs = 3 * epochs // 5 if frozen_epochs is None else frozen_epochs
        self.online = WeightSet(
            self.kind.fresh(len(blocks), self.backbone.width, size or usual_size)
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
        with torch.set_grad_enabled(not task.index or self.stage_epoch >= self.frozen_epochs):
            features = self.features(batch.inputs)
        return self.cross_entropy(features, batch, task)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        if self.offline and self.stage and self.stage.name == "train":
            self.offline.update(self.online.tensors(), self.ema_decay)

    def features(self, images: Tensor, module: Mapping[str, Tensor] | None = None) -> Tensor:
        """Return f(x) under a module, by default the online one, [N, D]."""
        tensors = for_all_images(module or self.online.tensors())
        return self.backbone(images, self.kind((self.blocks, tensors)))

    def predict(self, images: Tensor, task: Task | str | None = None) -> Tensor:
        """Return log max(p, p̄), [N, C]: a score, and not the logarithm of a distribution."""
        experts = [x.tensors() for x in (self.online, self.offline) if x]
        logits = [
            within(self.head(self.features(images, x)), self.find_task(task)) for x in experts
        ]
        return torch.stack(logits).float().log_softmax(2).amax(0)

    def forward(self, images: Tensor) -> Tensor:
        return self.predict(images)
