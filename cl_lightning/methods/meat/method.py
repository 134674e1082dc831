"""MEAT."""

from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from cl_lightning.core.boundary import Boundary
from cl_lightning.core.recipe import ParameterGroup
from cl_lightning.core.settings import Count, Fraction, NonNegative, Positive, Share, Whole
from cl_lightning.core.task import Batch, Task
from cl_lightning.methods.bases.method import Callbacks
from cl_lightning.methods.bases.task_method import TaskMethod
from cl_lightning.methods.meat.gates import (
    Masked,
    decide,
    drop_control,
    gap,
    gate_name,
    gumbel_gap,
    sample,
)
from cl_lightning.methods.meat.plot import kept_share_png, token_masks_png
from cl_lightning.nn.packed_masks import PackedMasks
from cl_lightning.nn.weight_set import ByTask, WeightSet


class MEAT(TaskMethod):
    """Each task learns binary masks on the frozen backbone's tokens and FFN weights.

    Xue et al., "Meta-attention for ViT-backed Continual Learning", CVPR 2022.

    A task goes through three steps, and `gates.py` holds their equations:

    1. `grow` gives each token and each FFN weight a gate that starts open.
    2. `loss` samples the gates, and trains their logits and the task's head.
    3. `on_task_end` stores one bit for each gate, and drops the logits.

    Args:
        blocks: 𝓛, the masked blocks, from 0. If null, all.
        mask_tokens: Mask patch tokens in attention.
        mask_ffn: Mask the entries of the FFN's two weight matrices.
        gamma: γ. A gate's logits start at (+γ, −γ), so it flips only once the summed `mask_lr` of
            a task's steps exceeds about γ.
        tau: τ, the temperature of the gates' gradient.
        gumbel_noise: Sample the gates in training. If off, they are those of inference.
        drop_weight: α, the weight of the drop-control loss.
        keep_target: λ, the share of tokens that it steers each block to keep.
        mask_lr: The learning rate of the gates. The paper's is 0.1 · batch size / 1024.

    Examples:
        >>> method = MEAT("test_vit:random", blocks=(3, 5), mask_ffn=False)
        >>> method.begin_task(Task(0, "pets", "task", (0, 1), ("cat", "dog")))
        >>> method.predict(torch.rand(4, 3, 160, 160), "pets").shape
        torch.Size([4, 2])
    """

    def __init__(
        self,
        backbone: str = "deit-tiny",
        *,
        blocks: tuple[int, ...] | None = None,
        mask_tokens: bool = True,
        mask_ffn: bool = True,
        gamma: Positive = 4.0,
        tau: Positive = 1.0,
        gumbel_noise: bool = True,
        drop_weight: NonNegative = 2.0,
        keep_target: Share = 0.9,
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
        self.blocks = tuple(range(self.backbone.depth) if blocks is None else sorted(blocks))
        self.backbone.check_blocks("blocks", self.blocks)
        self.token_gates = [gate_name("tokens", block) for block in self.blocks if mask_tokens]
        self.mask_ffn = mask_ffn
        self.gamma = gamma
        self.tau = tau
        self.gumbel_noise = gumbel_noise
        self.drop_weight = drop_weight
        self.keep_target = keep_target
        self.mask_lr = mask_lr
        self.needs_all_patches = bool(self.token_gates)
        self.packed = ByTask[PackedMasks]()

    def grow(self, task: Task) -> None:
        shapes = dict.fromkeys(self.token_gates, (1, self.backbone.grid_side**2))
        if self.mask_ffn:
            for block in self.blocks:
                shapes[gate_name("fc1", block)] = self.backbone.linear_shape("fc1")
                shapes[gate_name("fc2", block)] = self.backbone.linear_shape("fc2")
        self.packed[task] = PackedMasks(shapes)
        keep_logits = {name: torch.full(shape, self.gamma) for name, shape in shapes.items()}
        self.scratch = WeightSet(keep_logits)

    def gaps(self) -> dict[str, Tensor]:
        """Return t_keep − t_drop for the gates of the task in training."""
        if self.scratch is None:
            return {}
        return {name: gap(keep) for name, keep in self.scratch.tensors().items()}

    def mask_group(self, task: Task) -> ParameterGroup:
        return {"params": self.scratch_parameters(), "lr": self.mask_lr}

    def sampled_masks(self, batch_size: int) -> dict[str, Tensor]:
        """Draw training masks: for tokens, one for each image; for weights, one for the batch."""
        masks = {}
        for name, gaps in self.gaps().items():
            shape = (batch_size, gaps.shape[1]) if name in self.token_gates else tuple(gaps.shape)
            noise = gumbel_gap(shape, gaps.device) if self.gumbel_noise else 0.0
            masks[name] = sample(gaps, noise, self.tau)
        return masks

    def masks(self, task: Task) -> dict[str, Tensor]:
        """Return a task's boolean masks for inference."""
        if self.scratch and task == self.tasks[-1]:
            return {name: decide(gaps) for name, gaps in self.gaps().items()}
        return self.packed[task].masks()

    def loss(self, batch: Batch, task: Task) -> Tensor:
        """Return L = CE + α · drop control, under freshly sampled masks, [N]."""
        masks = self.sampled_masks(len(batch.inputs))
        loss = self.cross_entropy(self.backbone(batch.inputs, Masked(masks)), batch.labels, task)
        if not self.token_gates:
            return loss
        tokens = torch.stack([masks[name] for name in self.token_gates])
        return loss + self.drop_weight * drop_control(tokens, self.keep_target)

    def on_task_end(self, boundary: Boundary) -> None:
        task = boundary.task
        if not task.pretrained:
            self.packed[task].store(self.masks(task))
            shares = self.kept_shares(task).items()
            boundary.log({f"masks/kept_{kind}": fmean(values) for kind, values in shares})
        super().on_task_end(boundary)

    def adapted(self, images: Tensor, task: Task) -> Tensor:
        masks = self.masks(task)
        return self.backbone.cached(masks, images, partial(self.backbone, images, Masked(masks)))

    def kept_shares(self, task: Task) -> dict[str, list[float]]:
        """Return the share of open gates in each masked block, for "tokens" and for "ffn"."""
        masks = self.masks(task)

        def open_share(block: int, layers: list[str]) -> float:
            gates = torch.cat([masks[gate_name(layer, block)].flatten() for layer in layers])
            return int(gates.count_nonzero()) / len(gates)

        shares = {}
        if self.token_gates:
            shares["tokens"] = [open_share(block, ["tokens"]) for block in self.blocks]
        if self.mask_ffn and self.blocks:
            shares["ffn"] = [open_share(block, ["fc1", "fc2"]) for block in self.blocks]
        return shares

    def diagnostics(self) -> dict[str, Any]:
        trained = [task for task in self.tasks if not task.pretrained]
        return {
            "mask_bytes": sum(bits.numel() for bits in self.packed.buffers()),
            "kept_share": {task.name: self.kept_shares(task) for task in trained},
        }

    def pictures(self, example: Callable[[Task], Tensor | None]) -> dict[str, bytes]:
        trained = [task for task in self.tasks if not task.pretrained]
        shares = {task.name: self.kept_shares(task) for task in trained}
        if not any(shares.values()):
            return {}
        pictures = {"kept_share": kept_share_png(shares, self.blocks)}
        if self.token_gates:
            side, rows = self.backbone.grid_side, {}
            for task in trained:
                image, masks = example(task), self.masks(task)
                grids = torch.cat([masks[name] for name in self.token_gates]).view(-1, side, side)
                rows[task.name] = None if image is None else image.numpy(), grids.cpu().numpy()
            pictures["token_masks"] = token_masks_png(rows, self.blocks, self.backbone.patch_side)
        return pictures
