"""One rank's share of a global batch."""

from typing import NamedTuple

from torch import Tensor


class Batch(NamedTuple):
    """One rank's share of a global batch.

    Attributes:
        inputs: Images [N, 3, S, S] with values in [0, 1], or sampled features [N, D].
        labels: Classes [N].
        weights: [N]; 1, or 0 for the filler row of a rank that was dealt nothing.
        global_size: The number of real rows on all ranks together.
    """

    inputs: Tensor
    labels: Tensor
    weights: Tensor
    global_size: int
