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
        return tokens if block else append_prompts(tokens, self.prompts)

    def content(self) -> Tensors:
        return {"prompts": self.prompts}

    def of_images(self, rows: list[int]) -> Self:
        return replace(self, prompts=rows_of(self.prompts, rows))


def append_prompts(tokens: Tensor, prompts: Tensor) -> Tensor:
    """Put prompts [N or 1, L, D] behind the tokens [N, T, D]."""
    return torch.cat([tokens, prompts.to(tokens.dtype).expand(tokens.shape[0], -1, -1)], dim=1)
