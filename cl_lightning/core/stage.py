"""A stretch of gradient training within a task."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, Self

import torch
from torch import Tensor, nn

from cl_lightning.core.recipe import ParameterGroup, Recipe
from cl_lightning.core.task import Batch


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


StageData = Literal["task", "all_tasks"] | SampledData


@dataclass(frozen=True)
class Stage:
    """What to train, on what, and for how long. Every stage gets a new optimiser.

    `from_recipe` is the usual way to make one.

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
        recipe, groups: What `from_recipe` was given.
    """

    name: str
    epochs: int
    parameters: Sequence[nn.Parameter]
    optimizer: Callable[[list[nn.Parameter]], torch.optim.Optimizer]
    loss: Callable[[Batch], Tensor]
    clip_norm: float | None = None
    schedule: Callable[[int, float], float] | None = None
    data: StageData = "task"
    queries: bool = False
    recipe: Recipe | None = None
    groups: Mapping[str, ParameterGroup] = field(default_factory=dict)

    @classmethod
    def from_recipe(
        cls,
        name: str,
        epochs: int,
        groups: Mapping[str, Iterable[nn.Parameter] | ParameterGroup],
        recipe: Recipe,
        loss: Callable[[Batch], Tensor],
        data: StageData = "task",
        queries: bool = False,
    ) -> Self:
        """Describe a stage that trains named groups of parameters. Each one's rate is logged."""
        named = {k: x if isinstance(x, dict) else {"params": list(x)} for k, x in groups.items()}
        return cls(
            name=name,
            epochs=epochs,
            parameters=[parameter for group in named.values() for parameter in group["params"]],
            optimizer=lambda _: recipe.optimizer_for(named),
            loss=loss,
            clip_norm=recipe.clip_norm,
            schedule=recipe.schedule_for(epochs),
            data=data,
            queries=queries,
            recipe=recipe,
            groups=named,
        )

    def with_recipe(self, change: Callable[[Recipe], Recipe]) -> Self:
        """Return the stage under a changed recipe. If it has none, its optimiser tells it."""
        recipe, groups = (self.recipe, self.groups) if self.recipe else self._read_recipe()
        recipe = change(replace(recipe, clip_norm=self.clip_norm))
        own = self.name, self.epochs, groups, recipe, self.loss, self.data, self.queries
        return self.from_recipe(*own)

    def _read_recipe(self) -> tuple[Recipe, dict[str, ParameterGroup]]:
        built = self.optimizer(list(self.parameters))
        shared, takes = built.defaults, inspect.signature(type(built)).parameters
        groups = {
            name: {key: x for key, x in group.items() if key == "params" or x != shared.get(key)}
            for name, group in zip(self.group_names(built), built.param_groups, strict=True)
        }
        options = {key: x for key, x in shared.items() if key in takes}
        lr, decay = options.pop("lr", None), options.pop("weight_decay", None)
        optimizer = partial(type(built), **options)
        return Recipe(optimizer, lr or None, {}, decay, self.schedule), groups

    def group_names(self, optimizer: torch.optim.Optimizer) -> list[str]:
        """Name the parameter groups of the stage's optimiser."""
        groups = optimizer.param_groups
        if len(self.groups) == len(groups):
            return list(self.groups)
        return [group.get("name", f"group{index}") for index, group in enumerate(groups)]
