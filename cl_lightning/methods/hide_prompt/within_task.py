"""The equations of within-task prediction: the prompt ensemble and the contrastive regulariser."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def ensemble(modules: Tensor, alpha: float) -> Tensor:
    """Return P_t = (1 − α) e_t + α mean(P_i), where `modules` stacks P_0 … P_{t−1} and e_t."""
    if len(modules) == 1:
        return modules[0]
    return (1 - alpha) * modules[-1] + alpha * modules[:-1].detach().mean(0)


def contrastive_loss(features: Tensor, anchors: Tensor, tau: float) -> Tensor:
    """Return L_CR = mean_i [log Σ_j exp(m_i·m_j / τ) − m_i·m_i / τ], a scalar.

    The rows m are the anchors [A, D] and the features [N, D]. The products are not normalised, so
    they are far too large for half precision.
    """
    with torch.autocast(features.device.type, enabled=False):
        rows = torch.cat([anchors.detach().float(), features.float()])
        return F.cross_entropy(rows @ rows.T / tau, torch.arange(len(rows), device=rows.device))


def grouped_contrastive_loss(features: Tensor, anchors: Tensor, tau: float, size: int) -> Tensor:
    """Cut the features into groups of at most `size`, and give each row its group's L_CR, [N].

    Groups interleave as ranks do, so they are the same on any number of ranks that divides theirs.
    """
    count = math.ceil(len(features) / size)
    losses = [contrastive_loss(features[group::count], anchors, tau) for group in range(count)]
    return torch.stack(losses).repeat(size)[: len(features)]
