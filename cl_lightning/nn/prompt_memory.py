"""EvoPrompt's prompt memory."""

import torch
from torch import Tensor, nn


class PromptMemory(nn.Module):
    """For each of B blocks a two-layer network without biases, from a query to L prompt tokens.

    Attributes:
        keys: K, [B, H, D].
        values: V, [B, L·D, H].
    """

    def __init__(self, blocks: int, width: int, hidden_nodes: int, prompt_length: int) -> None:
        super().__init__()
        self.keys = _uniform(blocks, hidden_nodes, width)
        self.values = _uniform(blocks, prompt_length * width, hidden_nodes)

    def activations(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Return h = ReLU(K q), [N, B, H], and o = V h, [N, B, L·D], for queries [N, D]."""
        hidden = torch.einsum("bhd,nd->nbh", self.keys, queries).relu()
        return hidden, torch.einsum("boh,nbh->nbo", self.values, hidden)

    def forward(self, queries: Tensor) -> Tensor:
        """Return the prompts, [N, D] → [N, B, L, D]."""
        _, output = self.activations(queries)
        return output.unflatten(-1, (-1, queries.shape[-1]))


def _uniform(*shape: int) -> nn.Parameter:
    """Draw like `nn.Linear`: U(±1/√fan_in)."""
    bound = shape[-1] ** -0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
