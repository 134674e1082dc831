"""EvoPrompt's prompt memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cl_lightning.backbone.attachment import Attachment
from cl_lightning.core.tensors import uniform
from cl_lightning.nn.attachments.prompt_tokens import append_prompts


class PromptMemory(nn.Module):
    """For each of B blocks a two-layer network without biases, from a query to L prompt tokens.

    Attributes:
        keys: K, [B, H, D].
        values: V, [B, L·D, H].
    """

    def __init__(self, blocks: int, width: int, hidden_nodes: int, prompt_length: int) -> None:
        super().__init__()
        self.keys = nn.Parameter(uniform(width**-0.5, blocks, hidden_nodes, width))
        outputs = prompt_length * width
        self.values = nn.Parameter(uniform(hidden_nodes**-0.5, blocks, outputs, hidden_nodes))

    def activations(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Return h = ReLU(K q), [N, B, H], and o = V h, [N, B, L·D], for queries [N, D]."""
        # n: images, b: blocks, d: width, h: hidden nodes, o: the L·D outputs.
        hidden = torch.einsum("bhd,nd->nbh", self.keys, queries).relu()
        return hidden, torch.einsum("boh,nbh->nbo", self.values, hidden)

    def forward(self, queries: Tensor) -> Tensor:
        """Return the prompts, [N, D] → [N, B, L, D]."""
        _, output = self.activations(queries)
        return output.unflatten(-1, (-1, queries.shape[-1]))


@dataclass(frozen=True)
class AccumulatingPrompts(Attachment):
    """Adds `prompts[b]`, [N, L, D], to the tokens at block b, and never removes them."""

    prompts: Sequence[Tensor]

    def tokens(self, block: int, tokens: Tensor) -> Tensor:
        return append_prompts(tokens, self.prompts[block])
