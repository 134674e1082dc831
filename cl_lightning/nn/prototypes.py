"""Class means, and what is computed from them."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_lightning.core.boundary import Boundary
from cl_lightning.nn.statistics import JITTER


def class_sums(
    boundary: Boundary, features: Callable[[Tensor], Tensor], width: int
) -> tuple[Tensor, Tensor]:
    """Sum features over the task's training images on all ranks.

    Returns sums [C, width] and counts [C], indexed by label up to the task's largest, in float64.
    """
    size = max(boundary.task.classes) + 1
    sums = torch.zeros(size, width, dtype=torch.float64)
    counts = torch.zeros(size, dtype=torch.int64)
    for batch in boundary.batches("class means"):
        labels = batch.labels.cpu()
        sums.index_add_(0, labels, features(batch.inputs).cpu().double())
        counts += labels.bincount(minlength=size)
    return boundary.sum(sums), boundary.sum(counts)


def nearest_mean_scores(features: Tensor, means: Tensor) -> Tensor:
    """Return −‖g/‖g‖ − μ/‖μ‖‖, [N, C], for features [N, D] and means [C, D], in float32."""
    with torch.autocast(features.device.type, enabled=False):
        cosines = F.normalize(features.float(), dim=1) @ F.normalize(means, dim=1).T
        return -(2 - 2 * cosines).clamp(min=0).sqrt()


def compose_rows(
    new_prototypes: Tensor, old_prototypes: Tensor, old_rows: Tensor, chunks: int, tau: float
) -> Tensor:
    """Return head rows for new classes, [n, D], as mixtures of the old rows, [k, D].

    In each of `chunks` stretches of the coordinates, the mixing weights are the softmax over the
    old classes of cos(new prototype, old prototype) / τ.
    """
    new, old = (
        F.normalize(prototypes.unflatten(1, (chunks, -1)), dim=2)
        for prototypes in (new_prototypes, old_prototypes)
    )
    mixture = (torch.einsum("nmd,kmd->nmk", new, old) / tau).softmax(dim=2)
    return torch.einsum("nmk,kmd->nmd", mixture, old_rows.unflatten(1, (chunks, -1))).flatten(1)


def merged_moments(
    means: Tensor, counts: Tensor, scatter: Tensor, features: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Add labelled features to class means [C, D], counts [C] and a within-class scatter [D, D]."""
    means, features = means.double(), features.double()
    total = counts + labels.bincount(minlength=len(counts))
    merged = (means * counts[:, None]).index_add(0, labels, features) / total.clamp(min=1)[:, None]
    # A class that returns moves its mean, which adds to the scatter of its earlier images.
    spread = torch.cat(
        [features - merged[labels], (means - merged) * counts.double().sqrt()[:, None]]
    )
    return merged, total, scatter + spread.T @ spread


def discriminant(
    means: Tensor, counts: Tensor, scatter: Tensor, shrinkage: float
) -> tuple[Tensor, Tensor]:
    """Return w_c = Σ⁻¹ μ_c, [C, D], and b_c = −w_c · μ_c / 2, for the shrunk covariance Σ."""
    covariance = scatter / (counts.sum() - counts.count_nonzero()).clamp(min=1)
    covariance.diagonal().add_(shrinkage * covariance.diagonal().mean() + JITTER)
    weights = torch.linalg.solve(covariance, means.T).T
    return weights, -(weights * means).sum(1) / 2
