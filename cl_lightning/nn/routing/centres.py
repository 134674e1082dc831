"""Routing by the nearest of a few k-means centres for each task."""

import warnings
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

Distance = Literal["l1", "l2"]


def kmeans(points: np.ndarray, count: int, seed: int, starts: int = 10) -> Any:
    """Return scikit-learn's fit of `count` clusters to [N, D]. Points may coincide."""
    from sklearn.cluster import KMeans  # Slow to import, and needed only here.
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return KMeans(count, n_init=starts, random_state=seed).fit(points)


def fit_centres(features: Tensor, count: int, seed: int) -> Tensor:
    """Return `count` k-means centres of [N, D]. With fewer features, some centres repeat."""
    centres = kmeans(features.double().numpy(), min(count, len(features)), seed).cluster_centers_
    return torch.from_numpy(centres)[torch.arange(count) % len(centres)].float()


def nearest_owner(
    features: Tensor, centres: Tensor, distance: Distance, eligible: Tensor | None = None
) -> Tensor:
    """Return the task that owns each feature's nearest centre: [N, D], [T, K, D] → [N]."""
    differences = features.float()[:, None, None] - centres
    lengths = torch.linalg.vector_norm(differences, 1 if distance == "l1" else 2, dim=3)
    nearest = lengths.amin(2)
    return (nearest if eligible is None else nearest.where(eligible, torch.inf)).argmin(1)
