"""Every loss is `loss(batch, task)`. These keep three released signatures working beside it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

from torch import Tensor

from cl_lightning.core.task import Batch, Task


@dataclass(frozen=True)
class ReleasedLoss:
    """A signature with which `loss` may still be called, and overridden.

    Attributes:
        arguments: Maps (method, batch, task) to the released arguments.
        call: Given a `loss(method, batch, task)`, a method and those arguments, returns the loss.
    """

    arguments: Callable[..., tuple[Any, ...]]
    call: Callable[..., Tensor]

    def around(self, loss: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """Let a `loss` of either signature be called with either."""
        try:
            is_present = bool(inspect.signature(loss).bind(None, None, task=None))
        except TypeError:
            is_present = False

        @wraps(loss)
        def either(method: Any, *args: Any, **kwargs: Any) -> Tensor:
            given = [*args, *kwargs.values()]
            if (len(given) == 2 and any(isinstance(x, Task) for x in given)) == is_present:
                return loss(method, *args, **kwargs)
            if is_present:
                return self.call(loss, method, *args, **kwargs)
            return loss(method, *self.arguments(method, *args, **kwargs))

        return either


BATCH_ALONE = ReleasedLoss(
    lambda method, batch, task: (batch,),
    lambda loss, method, batch: loss(method, batch, method.tasks[0]),
)
BATCH_AND_CLASSES = ReleasedLoss(
    lambda method, batch, task: (batch, task.classes if method.train_mask else None),
    lambda loss, method, batch, classes: method.head.loss(
        method.head(method.features(batch.inputs)), batch.labels, classes
    ),
)
IMAGES_AND_TARGETS = ReleasedLoss(
    lambda method, batch, task: (batch.inputs, batch.labels, task),
    lambda loss, method, images, targets, task: loss(
        method, Batch(images, targets, images.new_ones(len(images)), len(images)), task
    ),
)
