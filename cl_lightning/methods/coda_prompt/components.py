"""CODA-Prompt's prompt components: their weights, orthogonality and initialisation."""

import torch
import torch.nn.functional as F
from torch import Tensor


def component_weights(queries: Tensor, attention: Tensor, keys: Tensor) -> Tensor:
    """Return a_m = cos(q ⊙ A_m, K_m), [N, B, M], for queries [N, D] and tables [B, M, D]."""
    attended = F.normalize(queries[:, None, None] * attention, dim=-1)
    return (attended * F.normalize(keys, dim=-1)).sum(-1)


def compose(weights: Tensor, components: Tensor) -> dict[str, Tensor]:
    """Return Σ a_m P_m as key and value prefixes [N, B, L/2, D], for components [B, M, L, D]."""
    keys, values = torch.einsum("nbm,bmld->nbld", weights, components).chunk(2, dim=2)
    return {"k": keys, "v": values}


def orthogonality(table: Tensor) -> Tensor:
    """Return O(X) = ‖X Xᵀ − I‖² / M², summed over the blocks of a table [B, M, ...]."""
    rows = table.flatten(2)
    identity = torch.eye(rows.shape[1], device=rows.device)
    return (rows @ rows.mT - identity).square().mean((1, 2)).sum()


def new_rows(old: Tensor, draws: Tensor) -> Tensor:
    """Orthogonalise draws [B, p, ...] against the old rows [B, s, ...] and against each other.

    As in the authors' code, every projection uses the original draw, and the old rows enter as they
    were trained. The result has unit length.
    """
    rows = old.flatten(2).double()
    for draw in draws.flatten(2).double().split(1, dim=1):
        directions = F.normalize(rows, dim=2)
        rest = draw - draw @ directions.mT @ directions
        rows = torch.cat([rows, F.normalize(rest, dim=2)], dim=1)
    return rows[:, old.shape[1] :].unflatten(2, draws.shape[2:]).to(draws.dtype)
