"""How a stage is optimised, as data."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import torch

from cl_lightning.core.errors import UserError, listing
from cl_lightning.core.settings import Count, NonNegative, Positive, Whole, check_fields

#: Parameters that train alike, as `torch.optim` takes them: under "params", with their options.
ParameterGroup = dict[str, Any]
Shape = Literal["constant", "cosine", "quarter_cosine", "linear", "step"]
#: SGD as all the papers here use it.
MOMENTUM_SGD = partial(torch.optim.SGD, momentum=0.9)
_WARMUP_START = 1e-6
_EPOCHS_A_STEP = 30


@dataclass(frozen=True)
class Schedule:
    """The learning rate in each epoch of a stage.

    Args:
        shape: "cosine" and "linear" fall towards `min_lr`. "quarter_cosine" is CODA-Prompt's
            cos(99 π e / 200 (E − 1)). "step" falls to a tenth at each of `milestones`.
        warmup_epochs: Epochs in which the rate first rises from 1e-6.
        min_lr: The rate that "cosine" and "linear" aim at.
        milestones: Epochs, from 0. If null, every 30th.
        lag: Run so many epochs behind, as code does that steps its scheduler late.

    Examples:
        >>> schedule = Schedule("step", milestones=(2,))
        >>> [schedule.rate(epochs=3, epoch=epoch, base=1.0) for epoch in range(3)]
        [1.0, 1.0, 0.1]
    """

    shape: Shape = "constant"
    warmup_epochs: Whole = 0
    min_lr: NonNegative = 0.0
    milestones: tuple[Count, ...] | None = None
    lag: Whole = 0

    def __post_init__(self) -> None:
        check_fields(self, "schedule.{}")

    def rate(self, epochs: int, epoch: int, base: float) -> float:
        """Return the rate in an epoch, from 0, of a stage of `epochs`."""
        e = max(epoch - self.lag, 0)
        if e < self.warmup_epochs:
            return _WARMUP_START + e * (base - _WARMUP_START) / self.warmup_epochs
        match self.shape:
            case "cosine":
                return self.min_lr + (base - self.min_lr) * (1 + math.cos(math.pi * e / epochs)) / 2
            case "linear":
                return self.min_lr + (base - self.min_lr) * (1 - e / epochs)
            case "quarter_cosine":
                return base * math.cos(99 * math.pi / (200 * max(epochs - 1, 1)) * e)
            case "step" if self.milestones is None:
                return base * 0.1 ** (e // _EPOCHS_A_STEP)
            case "step":
                return base * 0.1 ** sum(e >= milestone for milestone in self.milestones or ())
        return base


@dataclass(frozen=True)
class Recipe:
    """How a stage is optimised. `model.recipe` changes these fields of a method's own recipes.

    Args:
        optimizer: A class of `torch.optim`, or a `partial` of one. If null, Adam.
        lr: The learning rate. If null, the optimiser's default.
        rates: The rates of those parameter groups, by name, that do not train at `lr`.
        weight_decay: If null, the optimiser's default.
        schedule: A `Schedule`, a `partial` of one of torch's schedulers, or a function of (epoch,
            base rate). If null, the rates stay.
        clip_norm: The limit on the L2 norm of all gradients together.
        accumulate_grad_batches: The batches in a step. If null, the trainer's for images, else 1.
        patience: End a stage on images once `monitor` has not improved in so many validations.
        monitor: What is watched for that, on the validation images of the present task.
        min_delta: A smaller gain is no improvement.

    Examples:
        >>> recipe = Recipe(torch.optim.AdamW, lr=0.01, schedule=Schedule("linear"))
        >>> rate_in = recipe.schedule_for(epochs=4)
        >>> [rate_in(epoch, 0.01) for epoch in range(4)]
        [0.01, 0.0075, 0.005, 0.0025]
    """

    optimizer: Callable[..., torch.optim.Optimizer] | None = None
    lr: Positive | None = None
    rates: dict[str, Positive | None] = field(default_factory=dict)
    weight_decay: NonNegative | None = None
    schedule: Schedule | Callable[..., Any] | None = None
    clip_norm: Positive | None = None
    accumulate_grad_batches: Count | None = None
    patience: Count | None = None
    monitor: Literal["val_loss", "val_accuracy"] = "val_loss"
    min_delta: NonNegative = 0.0

    def __post_init__(self) -> None:
        check_fields(self, "recipe.{}")

    def optimizer_for(self, groups: Mapping[str, ParameterGroup]) -> torch.optim.Optimizer:
        """Build the optimiser."""
        unknown = [name for name in self.rates if name not in groups]
        if unknown:
            raise UserError(
                f"recipe.rates names {listing(unknown)}, but the stage's parameter groups are "
                f"{listing(groups)}."
            )
        options: dict[str, Any] = {}
        if self.lr is not None:
            options["lr"] = self.lr
        if self.weight_decay is not None:
            options["weight_decay"] = self.weight_decay
        parameter_groups = []
        for name, group in groups.items():
            rate = self.rates.get(name)
            parameter_groups.append(group | {"lr": rate} if rate else dict(group))
        optimizer = self.optimizer or torch.optim.Adam
        if self.clip_norm and getattr(optimizer, "keywords", {}).get("fused"):
            options["fused"] = False  # Under mixed precision, Lightning cannot clip for it.
        return optimizer(parameter_groups, **options)

    def schedule_for(self, epochs: int) -> Callable[[int, float], float] | None:
        """Return what maps (epoch, a group's base rate) to its rate in that epoch."""
        if isinstance(self.schedule, Schedule):
            return partial(self.schedule.rate, epochs)
        if inspect.isclass(getattr(self.schedule, "func", self.schedule)):
            return partial(_scheduled_rate, self.schedule)
        return self.schedule


def cosine_sgd(lr: float, weight_decay: float) -> Recipe:
    """Return the usual recipe of SGD with momentum 0.9 and a cosine decay."""
    return Recipe(MOMENTUM_SGD, lr, weight_decay=weight_decay, schedule=Schedule("cosine"))


def _scheduled_rate(scheduler: Any, epoch: int, base: float) -> float:
    """Replay one of torch's schedulers from its start, so that a resume needs no state of it."""
    optimizer = torch.optim.SGD([torch.zeros(())], lr=base)
    stepper = scheduler(optimizer)
    for _ in range(epoch):
        optimizer.step()
        stepper.step()
    return optimizer.param_groups[0]["lr"]
