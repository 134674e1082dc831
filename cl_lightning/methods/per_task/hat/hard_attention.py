"""The maths of HAT: gates on channels, their penalty, and the protection of old tasks."""

import re
from dataclasses import dataclass

import torch
from torch import Tensor

from cl_lightning.backbone.attachment import Attachment

#: Embeddings stay within this, where their gates still have a gradient.
EMBEDDING_LIMIT = 6.0


def annealed(s_max: float, batch: int, batches: int) -> float:
    """Return s, which rises from 1 / s_max towards s_max within each epoch."""
    return 1 / s_max + (s_max - 1 / s_max) * batch / batches


def capacity_used(gates: Tensor, cumulative: Tensor) -> Tensor:
    """Return Σ a (1 − c) / Σ (1 − c): the share of the free channels that the gates open."""
    free = 1 - cumulative
    return (gates * free).sum() / free.sum().clamp(min=1e-8)


def compensation(embeddings: Tensor, s: float, s_max: float) -> Tensor:
    """Return the factor that undoes the annealing's effect on the embeddings' gradient."""
    return s_max / s * ((s * embeddings).clamp(-50, 50).cosh() + 1) / (embeddings.cosh() + 1)


def protection(name: str, cumulative: Tensor) -> Tensor | None:
    """Return the factor on the update of a backbone tensor, or None if it no longer trains.

    `cumulative` is c, [blocks, D]. The factor broadcasts against the tensor.
    """
    free = 1 - cumulative
    if name.startswith("vit.norm."):
        return free[-1]
    found = re.fullmatch(r"vit\.blocks\.(\d+)\.(.+)", name)
    if not found:
        return None
    block, part = int(found[1]), found[2]
    if part in ("attn.proj.weight", "mlp.fc2.weight"):
        return free[block, :, None]
    if part in ("attn.proj.bias", "mlp.fc2.bias", "ls1.gamma", "ls2.gamma"):
        return free[block]
    if part in ("attn.qkv.weight", "mlp.fc1.weight") or part.startswith(("norm1.", "norm2.")):
        return free[max(block - 1, 0)]
    return None


@dataclass(frozen=True)
class Gated(Attachment):
    """Multiplies what leaves each block by its gates, [blocks, D]. The last is the caller's job."""

    gates: Tensor

    def tokens(self, block: int, tokens: Tensor) -> Tensor:
        return tokens * self.gates[block - 1] if block else tokens


def gates(embeddings: Tensor, s: float) -> Tensor:
    """Return a = sigmoid(s e)."""
    return torch.sigmoid(s * embeddings)
