"""Routing by the nearest of a few k-means centres for each task."""

import warnings
from typing import Literal

import torch
from torch import Tensor

Distance = Literal["l1", "l2"]


def fit_centres(features: Tensor, count: int, seed: int) -> Tensor:
    """Return `count` k-means centres of [N, D]. With fewer features, some centres repeat."""
    from sklearn.cluster import KMeans  # Slow to import, and needed only here.
    from sklearn.exceptions import ConvergenceWarning

    kmeans = KMeans(min(count, len(features)), n_init=10, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        centres = torch.from_numpy(kmeans.fit(features.double().numpy()).cluster_centers_)
    return centres[torch.arange(count) % len(centres)].float()


def nearest_owner(
    features: Tensor, centres: Tensor, distance: Distance, eligible: Tensor | None = None
) -> Tensor:
    """Return the task that owns each feature's nearest centre: [N, D], [T, K, D] → [N]."""
    differences = features.float()[:, None, None] - centres
    lengths = torch.linalg.vector_norm(differences, 1 if distance == "l1" else 2, dim=3)
    nearest = lengths.amin(2)
    return (nearest if eligible is None else nearest.where(eligible, torch.inf)).argmin(1)
