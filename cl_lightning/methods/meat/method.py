"""MEAT."""

from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from cl_lightning.core.boundary import Boundary
from cl_lightning.core.settings import NonNegative, Positive, Share
from cl_lightning.core.task import Batch, Task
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
        **shared: Any,
    ) -> None:
        super().__init__(backbone, **shared)
        self.blocks = tuple(range(self.backbone.depth) if blocks is None else sorted(blocks))
        self.backbone.check_blocks("blocks", self.blocks)
        self.token_gates = [gate_name("tokens", x) for x in self.blocks if mask_tokens]
        self.mask_ffn, self.gamma, self.tau, self.gumbel_noise = mask_ffn, gamma, tau, gumbel_noise
        self.drop_weight, self.keep_target, self.mask_lr = drop_weight, keep_target, mask_lr
        self.needs_all_patches = bool(self.token_gates)
        self.packed = ByTask[PackedMasks]()

    def grow(self, task: Task) -> None:
        shapes = dict.fromkeys(self.token_gates, (1, self.backbone.grid_side**2))
        for block in self.blocks if self.mask_ffn else ():
            for name in ("fc1", "fc2"):
                shapes[gate_name(name, block)] = self.backbone.linear_shape(name)
        self.packed[task] = PackedMasks(shapes)
        self.scratch = WeightSet({x: torch.full(shape, self.gamma) for x, shape in shapes.items()})

    def gaps(self) -> dict[str, Tensor]:
        """Return t_keep − t_drop for the gates of the task in training."""
        return {x: gap(keep) for x, keep in self.scratch.tensors().items()} if self.scratch else {}

    def mask_groups(self, task: Task) -> list[dict[str, Any]]:
        return [{"params": self.scratch_parameters(), "lr": self.mask_lr}]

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
        masks = self.sampled_masks(len(batch.inputs))
        loss = self.cross_entropy(self.backbone(batch.inputs, Masked(masks)), batch.labels, task)
        if not self.token_gates:
            return loss
        tokens = torch.stack([masks[name] for name in self.token_gates])
        return loss + self.drop_weight * drop_control(tokens, self.keep_target)

    def on_task_end(self, boundary: Boundary) -> None:
        if not (task := boundary.task).pretrained:
            self.packed[task].store(self.masks(task))
            shares = self.kept_shares(task).items()
            boundary.log({f"masks/kept_{kind}": fmean(values) for kind, values in shares})
        super().on_task_end(boundary)

    def adapted(self, images: Tensor, task: Task) -> Tensor:
        masks = self.masks(task)
        return self.backbone.cached(masks, images, partial(self.backbone, images, Masked(masks)))

    def kept_shares(self, task: Task) -> dict[str, list[float]]:
        """Return the share of open gates in each masked block, for "tokens" and for "ffn"."""
        masks, shares = self.masks(task), {}
        for kind, parts in {"tokens": ["tokens"], "ffn": ["fc1", "fc2"]}.items():
            if self.blocks and gate_name(parts[0], self.blocks[0]) in masks:
                gates = (
                    [masks[gate_name(x, block)].flatten() for x in parts] for block in self.blocks
                )
                shares[kind] = [int(x.count_nonzero()) / len(x) for x in map(torch.cat, gates)]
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
