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
        tensors = self.at.get(block)
        if tensors:
            keys = prepend(tensors["k"], keys)
            values = prepend(tensors["v"], values)
        return attend(queries, keys, values)


def prepend(prefix: Tensor, rows: Tensor) -> Tensor:
    """Put [N, L, D] in front of [N, heads, T, D / heads]."""
    by_head = prefix.to(rows.dtype).unflatten(-1, (rows.shape[1], -1)).movedim(2, 1)
    return torch.cat([by_head.expand(rows.shape[0], -1, -1, -1), rows], dim=2)
