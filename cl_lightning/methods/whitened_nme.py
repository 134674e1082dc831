"""The method of `--config photos`."""

from typing import Any

from cl_lightning.core.settings import Positive
from cl_lightning.methods.bases.method import Callbacks
from cl_lightning.methods.bases.readout_method import ReadoutMethod
from cl_lightning.readouts.whitened import WhitenedMeans


class WhitenedNME(ReadoutMethod):
    """Whitened class means of the frozen feature, with calibrated confidences. It trains nothing.

    It takes any delivery, from one photo on, and ends as if it had had all images at once.

    Args:
        shrinkage: What is added to each variance, as a multiple of their mean. If null,
            cross-validation chooses it after each task.
        removable: Keep a covariance for each class, without which `edit` cannot remove one.
        epochs: Has no effect. Accepted so that one command line fits all methods.
    """

    scenarios = ("class", "domain")
    has_calibrated_confidences = True
    classifier: WhitenedMeans

    def __init__(
        self,
        backbone: str = "facebook/dinov2-small",
        *,
        shrinkage: Positive | None = None,
        removable: bool = True,
        epochs: int | None = None,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(backbone, WhitenedMeans(shrinkage, removable), callbacks)
        self.ignore_epochs(epochs)

    @property
    def novelty_detector(self) -> WhitenedMeans:
        return self.classifier

    def diagnostics(self) -> dict[str, Any]:
        return self.classifier.settings()
