"""ESN's heads, and how they compete by energy."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from timm.layers import Mlp
from timm.models.cait import ClassAttn
from torch import Tensor, nn

from cl_lightning.nn.head import normal_init

EnergyForm = Literal["paper", "released"]


class ClassAttentionBlock(nn.Module):
    """A transformer block in which only a task's token asks, and all tokens answer."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)
        self.attn = ClassAttn(width, heads, qkv_bias=True)
        self.mlp = Mlp(width, width // 2)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                normal_init(layer)

    def forward(self, task_token: Tensor, tokens: Tensor) -> Tensor:
        """Return h, [N, D], for τ [D] and the backbone's tokens [N, T, D]."""
        token = task_token.expand(tokens.shape[0], 1, -1)
        u = token + self.attn(self.norm1(torch.cat([token, tokens], dim=1)))
        return (u + self.mlp(self.norm2(u)))[:, 0]


def energy(logits: Tensor, form: EnergyForm) -> Tensor:
    """Return E(z), [N]: −lse(z) as in the paper, or −lse(−z) as in the released code."""
    return -(logits if form == "paper" else -logits).float().logsumexp(1)


def anchored_loss(
    logits: Tensor, labels: Tensor, anchor: float, weight: float, form: EnergyForm
) -> Tensor:
    """Return CE + λ (E(z) − Δ)², [N]."""
    cross_entropy = F.cross_entropy(logits, labels, reduction="none")
    return cross_entropy + weight * (energy(logits, form) - anchor).square()


def confidence(logits: Tensor, temperatures: Tensor) -> Tensor:
    """Return H = T lse(z / T), [N, C] → [N, temperatures], in float32."""
    return temperatures * (logits.float()[..., None] / temperatures).logsumexp(1)


def winners(heads: Sequence[Tensor], temperatures: Tensor) -> Tensor:
    """Return the most confident head at each temperature, [N, temperatures]."""
    return torch.stack([confidence(logits, temperatures) for logits in heads]).argmax(0)


def vote(heads: Sequence[Tensor], temperatures: Tensor, pooled: Tensor) -> Tensor:
    """Return the head that most of the `pooled` temperatures choose, [N]. Ties go to the lowest."""
    ballots = winners(heads, temperatures)[..., None] == torch.arange(len(heads)).to(pooled.device)
    return (ballots & pooled[:, None]).sum(1).argmax(1)
