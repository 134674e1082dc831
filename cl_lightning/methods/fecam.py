"""FeCAM."""

from torch import Tensor

from cl_lightning.core.settings import NonNegative, Positive
from cl_lightning.methods.bases.method import Callbacks
from cl_lightning.methods.bases.readout_method import ReadoutMethod
from cl_lightning.nn.head import cosine_confidences
from cl_lightning.readouts.mahalanobis import Mahalanobis


class FeCAM(ReadoutMethod):
    """A Mahalanobis distance to each class of the frozen feature. It trains nothing.

    Goswami et al., "FeCAM: Exploiting the Heterogeneity of Class Distributions in Exemplar-Free
    Continual Learning", NeurIPS 2023.

    Args:
        gamma_1: γ₁, what is added to each variance, as a multiple of their mean.
        gamma_2: γ₂, the same for the covariances. It is at most γ₁.
        epochs: Has no effect. Accepted so that one command line fits all methods.
    """

    scenarios = ("class", "task")

    def __init__(
        self,
        backbone: str = "vit_base_patch16_224.augreg_in21k",
        *,
        gamma_1: Positive = 1.0,
        gamma_2: NonNegative = 0.0,
        epochs: int | None = None,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(backbone, Mahalanobis(gamma_1, gamma_2), callbacks)
        self.ignore_epochs(epochs)

    def confidences(self, logits: Tensor) -> Tensor:
        return cosine_confidences(
            logits / 2
        )  # With R = I and unit means, that is the cosine less 1.
