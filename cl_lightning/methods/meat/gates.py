"""MEAT's binary gates, and how they mask tokens and the FFN's weights."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_lightning.backbone.attachment import Attachment, LinearName, attend
from cl_lightning.backbone.linear import Linear

#: ε. Its logarithm, −32, is exact in bfloat16.
_EPSILON = math.exp(-32)


def gap(keep: Tensor) -> Tensor:
    """Return t_keep − t_drop from t_keep alone.

    The two logits start as opposites and get opposite gradients, so t_drop = −t_keep for ever.
    Detaching leaves t_keep the very gradient that it would have beside a stored t_drop.
    """
    return keep + keep.detach()


def gumbel_gap(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Draw g_keep − g_drop. The difference of two Gumbel draws is logistic."""
    return torch.rand(shape, device=device).logit_(eps=1e-10)


def sample(gaps: Tensor, noise: Tensor | float, tau: float = 1.0) -> Tensor:
    """Return m = 1[p ≥ ½] with the gradient of p = sigmoid((gap + noise) / τ).

    This is the straight-through Gumbel-softmax over (keep, drop).
    """
    p = ((gaps + noise) / tau).sigmoid()
    return (p >= 0.5).to(p.dtype) + (p - p.detach())


def decide(gaps: Tensor) -> Tensor:
    """Return m = 1[t_keep > t_drop], the gates at inference. A tie drops."""
    return gaps > 0


def visibility(patches: Tensor, rows: int, columns: int) -> Tensor:
    """Return G, [N, 1, rows, columns], for gates [N, n] on the last n keys.

    G_ij = m_j, but a token always sees itself, and the tokens ahead of the patches have no gate.
    """
    m = F.pad(patches.float(), (columns - patches.shape[1], 0), value=1.0)[:, None, None]
    return m + (1 - m) * torch.eye(rows, columns, device=m.device)


def masked_attention(queries: Tensor, keys: Tensor, values: Tensor, patches: Tensor) -> Tensor:
    """Attend with P_ij ∝ G_ij exp(A_ij). Gates [N or 1, n] are boolean, or 0 and 1 with a gradient.

    The bias log(G + ε) gives dropped tokens their gradient too: its 1/ε cancels the ε in P.
    """
    visible = visibility(patches, queries.shape[2], keys.shape[2])
    if patches.dtype == torch.bool:
        return attend(queries, keys, values, visible.bool())
    bias = (visible + _EPSILON).log()
    if queries.dtype != torch.float16:
        return attend(queries, keys, values, bias.to(queries.dtype))
    # A gradient of the order of ε underflows in float16.
    with torch.autocast(queries.device.type, enabled=False):
        scores = queries.float() @ keys.float().mT / queries.shape[-1] ** 0.5
        return ((scores + bias).softmax(-1) @ values.float()).to(queries.dtype)


def drop_control(token_masks: Tensor, keep_target: float) -> Tensor:
    """Return the drop-control loss: the mean over blocks l of (r_l − λ)².

    r_l is the share of kept tokens in the sampled masks, [blocks, N, n].
    """
    return (token_masks.mean((1, 2)) - keep_target).square().mean()


def gate_name(kind: str, block: int) -> str:
    """Name the gates of "tokens", "fc1" or "fc2" in a block."""
    return f"{kind}_{block}"


@dataclass(frozen=True)
class Masked(Attachment):
    """Applies masks by their `gate_name`: [N or 1, n] for tokens, and [out, in] for weights."""

    tokenwise = True

    masks: Mapping[str, Tensor]

    def attention(self, block: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        patches = self.masks.get(gate_name("tokens", block))
        if patches is None:
            return super().attention(block, queries, keys, values)
        return masked_attention(queries, keys, values, patches)

    def linear(self, block: int, name: LinearName, layer: Linear, inputs: Tensor) -> Tensor:
        mask = self.masks.get(gate_name(name, block))
        if mask is None:
            return layer(inputs)
        return layer(inputs, lambda weight: weight * mask)
