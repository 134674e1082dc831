"""Training a classifier on pseudo-features, which every kind of alignment does."""

from collections.abc import Callable, Iterable
from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.core.recipe import cosine_sgd
from cl_lightning.core.stage import SampledData, Stage
from cl_lightning.core.task import Batch
from cl_lightning.nn.statistics import ClassStatistics


def replay_stage(
    name: str,
    classifier: Callable[[Tensor], Tensor],
    parameters: Iterable[nn.Parameter],
    statistics: ClassStatistics,
    *,
    epochs: int,
    steps: int,
    batch_size: int,
    lr: float,
    weight_decay: float = 0.0,
    mean_scales: Tensor | None = None,
) -> Stage:
    """Return a stage of SGD with a cosine decay, on draws from the Gaussians of all classes.

    Args:
        classifier: Maps features [N, D] to logits [N, C].
        parameters: What trains.
        steps: The batches in an epoch. With 0, nothing is trained.
        mean_scales: A factor for the mean of each of the statistics' slots.
    """

    def loss(batch: Batch) -> Tensor:
        return F.cross_entropy(classifier(batch.inputs), batch.labels, reduction="none")

    draw = partial(statistics.batches, steps, batch_size, mean_scales=mean_scales)
    return Stage(
        name,
        epochs if steps else 0,
        groups={"all": parameters},
        recipe=cosine_sgd(lr, weight_decay),
        loss=loss,
        data=SampledData(steps, draw),
    )
