"""Prompts that join the sequence as tokens."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cl_lightning.backbone.attachment import Attachment


@dataclass(frozen=True)
class InputTokens(Attachment):
    """Adds each image's prompt tokens [N, L, D] behind its own, in front of the first block."""

    prompts: Tensor

    def tokens(self, block: int, tokens: Tensor) -> Tensor:
        return tokens if block else torch.cat([tokens, self.prompts.to(tokens.dtype)], dim=1)


@dataclass(frozen=True)
class AccumulatingPrompts(Attachment):
    """Adds `prompts[:, b]` of [N, B, L, D] to the tokens at block b, and never removes them."""

    prompts: Tensor

    def tokens(self, block: int, tokens: Tensor) -> Tensor:
        return torch.cat([tokens, self.prompts[:, block].to(tokens.dtype)], dim=1)
