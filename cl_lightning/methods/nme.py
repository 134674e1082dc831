"""The nearest-mean baseline."""

import logging

from torch import Tensor

from cl_lightning.backbone.loading.names import DEFAULT_BACKBONE
from cl_lightning.methods.bases.method import Callbacks
from cl_lightning.methods.bases.readout_method import ReadoutMethod
from cl_lightning.readouts.means import Means

logger = logging.getLogger(__name__)

_COSINE_TEMPERATURE = 0.05


class NME(ReadoutMethod):
    """NME-seq: picks the nearest class mean of the frozen feature, and trains nothing.

    A baseline of Kurniawan et al., AAAI 2024. A class that returns in a new domain keeps one mean,
    in which every image counts alike.

    Args:
        epochs: Has no effect. Accepted so that one command line fits all methods.
    """

    def __init__(
        self,
        backbone: str = DEFAULT_BACKBONE,
        epochs: int | None = None,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(backbone, Means(), callbacks)
        if epochs is not None:
            logger.warning("NME trains nothing, so model.epochs has no effect.")

    def confidences(self, logits: Tensor) -> Tensor:
        # −d² / 2 is the cosine, less 1. A plain softmax of such small scores is nearly uniform.
        return (-logits.square() / (2 * _COSINE_TEMPERATURE)).softmax(1)
