"""Prefixes: rows that join the keys and the values of attention."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cl_lightning.backbone.attachment import attend
from cl_lightning.backbone.vit import Backbone
from cl_lightning.core.settings import Count
from cl_lightning.core.tensors import uniform
from cl_lightning.nn.attachments.block_modules import BlockModule, Tensors


@dataclass(eq=False)
class Prefix(BlockModule):
    """K′ = [Pᴷ; K] and V′ = [Pⱽ; V], after the qkv projection. Pᴷ and Pⱽ are [length, D] each."""

    tokenwise = True

    length: Count

    def draw(self, blocks: int, backbone: Backbone) -> Tensors:
        return {name: uniform(1, blocks, self.length, backbone.width) for name in "kv"}

    def attention(self, block: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        if own := self.at.get(block):
            keys, values = prepend(own["k"], keys), prepend(own["v"], values)
        return attend(queries, keys, values)


class CalibratedPrefix(Prefix):
    """A prefix s_K P_K, s_V P_V whose attention weights are not damped by the tokens'."""

    tokenwise = True

    def draw(self, blocks: int, backbone: Backbone) -> Tensors:
        shape = blocks, self.length, backbone.width
        module = {x: torch.empty(shape).uniform_(0, 0.01) for x in "kv"}
        return module | {f"s_{x}": torch.ones(blocks, 1, 1) for x in "kv"}

    def attention(self, block: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        if not (own := self.at.get(block)):
            return attend(queries, keys, values)
        keys, values = prepend(own["s_k"] * own["k"], keys), prepend(own["s_v"] * own["v"], values)
        weights = calibrated(queries @ keys.mT / queries.shape[-1] ** 0.5, self.length)
        return weights.to(values.dtype) @ values


def prepend(prefix: Tensor, rows: Tensor) -> Tensor:
    """Put [N, L, D] in front of [N, heads, T, D / heads]."""
    by_head = prefix.to(rows.dtype).unflatten(-1, (rows.shape[1], -1)).movedim(2, 1)
    return torch.cat([by_head.expand(rows.shape[0], -1, -1, -1), rows], dim=2)


def calibrated(scores: Tensor, length: int) -> Tensor:
    """Return softmax(scores), with the first `length` weights of each row rescaled to sum to 1."""
    prefix, tokens = scores.float().softmax(-1).tensor_split([length], dim=-1)
    return torch.cat([prefix / prefix.sum(-1, keepdim=True).clamp(min=1e-12), tokens], dim=-1)
