"""Prompts that join the sequence as tokens."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from cl_lightning.backbone.attachment import Attachment
from cl_lightning.nn.attachments.block_modules import Tensors, rows_of


@dataclass(frozen=True)
class InputTokens(Attachment):
    """Adds each image's prompt tokens [N or 1, L, D] behind its own, ahead of the first block."""

    prompts: Tensor

    def tokens(self, block: int, tokens: Tensor) -> Tensor:
        return tokens if block else _append(tokens, self.prompts)

    def content(self) -> Tensors:
        return {"prompts": self.prompts}

    def of_images(self, rows: list[int]) -> Self:
        return replace(self, prompts=rows_of(self.prompts, rows))


@dataclass(frozen=True)
class ReplacedPrompts(Attachment):
    """Gives block b the tokens `prompts[b]` of [B, L, D], in place of those of the block before."""

    prompts: Tensor

    def tokens(self, block: int, tokens: Tensor) -> Tensor:
        own = tokens[:, : -self.prompts.shape[1]] if block else tokens
        return _append(own, self.prompts[block][None])


@dataclass(frozen=True)
class AccumulatingPrompts(Attachment):
    """Adds `prompts[:, b]` of [N, B, L, D] to the tokens at block b, and never removes them."""

    prompts: Tensor

    def tokens(self, block: int, tokens: Tensor) -> Tensor:
        return _append(tokens, self.prompts[:, block])


def _append(tokens: Tensor, prompts: Tensor) -> Tensor:
    return torch.cat([tokens, prompts.to(tokens.dtype).expand(tokens.shape[0], -1, -1)], dim=1)
