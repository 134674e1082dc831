"""FeCAM's classifier."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_lightning.core.errors import UserError
from cl_lightning.core.settings import NonNegative, Positive
from cl_lightning.core.task import Task
from cl_lightning.readouts.base import Readout

#: With γ₂ = γ₁, R is singular along the vector of ones if all features have one sum.
_JITTER = 1e-8


def shrunk_correlation(features: Tensor, gamma_1: float, gamma_2: float) -> Tensor:
    """Return R, the correlations of Σ + γ₁ V₁ I + γ₂ V₂ (J − I), [n, D] → [D, D].

    V₁ is the mean of Σ's diagonal, and V₂ that of its other entries. Without any spread, R = I.
    """
    width = features.shape[1]
    identity = torch.eye(width, dtype=features.dtype)
    if len(features.unique(dim=0)) < 2:
        return identity
    covariance = features.T.cov()
    v_1 = covariance.diagonal().mean()
    v_2 = (covariance.sum() - covariance.trace()) / (width * (width - 1))
    shrunk = covariance + gamma_1 * v_1 * identity + gamma_2 * v_2 * (1 - identity)
    deviations = shrunk.diagonal().sqrt()
    return shrunk / deviations.outer(deviations)


class Mahalanobis(Readout):
    """The nearest class mean of unit features, by each class's own correlation matrix.

    Goswami et al., "FeCAM: Exploiting the Heterogeneity of Class Distributions in Exemplar-Free
    Continual Learning", NeurIPS 2023. A class stores D² numbers.

    Args:
        gamma_1: γ₁, what is added to each variance, as a multiple of their mean.
        gamma_2: γ₂, the same for the covariances. It is at most γ₁.
    """

    takes_returning_classes = False
    #: μ_c, [C, D], and F_c with F_c F_cᵀ = R_c⁻¹, [C, D, D].
    means: Tensor
    factors: Tensor

    def __init__(self, gamma_1: Positive = 1.0, gamma_2: NonNegative = 0.0) -> None:
        super().__init__()
        if gamma_2 > gamma_1:
            raise UserError(
                f"gamma_2 is {gamma_2}, but must be at most gamma_1, {gamma_1}. Otherwise a "
                "distance can be negative."
            )
        self.gamma_1 = gamma_1
        self.gamma_2 = gamma_2

    def add_task(self, task: Task) -> None:
        self.grow("means", self.classes, self.width)
        self.grow("factors", self.classes, self.width, self.width)

    def fit(self, features: Tensor, labels: Tensor) -> None:
        units, labels = F.normalize(features.cpu().double()), labels.cpu()
        identity = torch.eye(self.width, dtype=units.dtype)
        for label in labels.unique().tolist():
            of_class = units[labels == label]
            correlation = shrunk_correlation(of_class, self.gamma_1, self.gamma_2)
            lower = torch.linalg.cholesky(correlation + _JITTER * identity)
            inverse = torch.linalg.solve_triangular(lower, identity, upper=False)
            self.means[label].copy_(of_class.mean(0).float())
            self.factors[label].copy_(inverse.T.float())

    def remove(self, label: int) -> None:
        self.drop_class(label, None, "means", "factors")

    def scores(self, features: Tensor) -> Tensor:
        """Return −(f − μ_c)ᵀ R_c⁻¹ (f − μ_c)."""
        gaps = F.normalize(features) - self.means[:, None]
        return -(gaps @ self.factors).square().sum(2).T
