"""RanPAC's ridge regression on random features. All of it is in float64."""

import torch
from torch import Tensor

#: The strengths among which `best_ridge` chooses.
RIDGES = tuple(10.0**power for power in range(-8, 9))


def random_features(features: Tensor, projection: Tensor) -> Tensor:
    """Return h = ReLU(f W), [N, M], for features [N, D] and a projection [D, M]."""
    return (features.to(projection.dtype) @ projection).relu()


def solve(gram: Tensor, sums: Tensor, ridge: float) -> Tensor:
    """Return W_o = (G + λI)⁻¹ C, [M, classes], for G = Σ h hᵀ and C = Σ h yᵀ."""
    shifted = gram.to(torch.float64, copy=True)
    shifted.diagonal().add_(ridge)
    return torch.linalg.solve(shifted, sums.double())


def best_ridge(hidden: Tensor, targets: Tensor) -> float:
    """Return the λ whose fit on the first 80% of [n, M] has the least squared error on the rest."""
    cut = max(len(hidden) * 4 // 5, 1)
    # One decomposition serves all strengths: W_o = V diag(s / (s² + λ)) Uᵀ Y.
    u, s, vh = torch.linalg.svd(hidden[:cut], full_matrices=False)
    held_out, fitted = hidden[cut:] @ vh.T, u.T @ targets[:cut]

    def error(ridge: float) -> float:
        return float((held_out * (s / (s**2 + ridge)) @ fitted - targets[cut:]).square().sum())

    # Strengths far below every s² fit alike. Of those, the strongest suits all tasks together best.
    errors = {ridge: error(ridge) for ridge in RIDGES}
    return max(ridge for ridge, x in errors.items() if x <= min(errors.values()) * (1 + 1e-6))
