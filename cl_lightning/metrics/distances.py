"""How tight classes are in feature space, and how far apart."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchmetrics import Metric


class ClassDistances(Metric):
    """Euclidean distances within and between classes, on features scaled to unit length."""

    full_state_update = False
    sums: Tensor
    counts: Tensor

    def __init__(self, num_classes: int, width: int) -> None:
        super().__init__()
        self.add_state("sums", torch.zeros(num_classes, width), dist_reduce_fx="sum")
        self.add_state("counts", torch.zeros(num_classes, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, features: Tensor, labels: Tensor) -> None:
        self.sums.index_add_(0, labels, F.normalize(features.float(), dim=1))
        self.counts += labels.bincount(minlength=len(self.counts))

    def compute(self) -> dict[str, Tensor]:
        """Return the distances.

        "within" is the root mean square distance of a class's images to their mean, averaged over
        the classes. "between" is the mean distance between two class means.
        """
        seen = self.counts > 0
        means = (self.sums[seen] / self.counts[seen, None]).cpu().double()
        # For unit vectors, the mean squared distance to their mean μ is 1 − ‖μ‖².
        within = (1 - means.square().sum(1)).clamp(min=0).sqrt()
        return {"within": within.mean(), "between": F.pdist(means).mean()}
