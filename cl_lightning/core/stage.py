"""A stretch of gradient training within a task."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from cl_lightning.core.batch import Batch


@dataclass(frozen=True)
class SampledData:
    """Training data that a method draws itself, such as features from class statistics.

    Attributes:
        steps: Batches per epoch.
        draw: Yields one epoch's global batches as (inputs, labels). It must take its randomness
            from the given CPU generator, which is seeded alike on all ranks.
    """

    steps: int
    draw: Callable[[torch.Generator], Iterable[tuple[Tensor, Tensor]]]


@dataclass(frozen=True)
class Stage:
    """What to train, on what, and for how long. Every stage gets a new optimiser.

    Attributes:
        name: Unique within a task; checkpoints refer to it.
        epochs: Passes over the data. With 0 nothing is trained.
        parameters: All that trains. Every other parameter is frozen during the stage.
        optimizer: Builds the optimiser from `parameters`.
        loss: Returns one loss per row of the batch, [N].
        clip_norm: The limit on the L2 norm of all gradients together.
        schedule: Maps (epoch, a parameter group's base rate) to its rate in that epoch.
        data: The task's images, those of all tasks so far (joint training), or sampled data.
        queries: Whether the loss asks the backbone for the unprompted features of its images.
            The trainer then computes them ahead, once for each image, where it can.
    """

    name: str
    epochs: int
    parameters: Sequence[nn.Parameter]
    optimizer: Callable[[list[nn.Parameter]], torch.optim.Optimizer]
    loss: Callable[[Batch], Tensor]
    clip_norm: float | None = None
    schedule: Callable[[int, float], float] | None = None
    data: Literal["task", "all_tasks"] | SampledData = "task"
    queries: bool = False
