"""AdaPromptCL's refinement of task groups."""

from dataclasses import replace
from typing import Literal, Protocol

import torch

from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.settings import Count, Whole
from cl_lightning.methods.adapromptcl.group_bank import GroupBank
from cl_lightning.methods.adapromptcl.grouping import (
    Grouping,
    candidates,
    holding,
    ordered,
    refine,
    without,
)

#: The stage that gives a task its representation.
WARMUP = "warmup"

Merge = Literal["retrieve", "average"]


class HasGroups(Protocol):
    bank: GroupBank
    radius: float


class GroupRefinement(BoundaryCallback):
    """Reserves prompts for plausible other groupings, and swaps in one that needs fewer groups.

    Kim et al., "One Size Fits All for Semantic Shifts: Adaptive Prompt Tuning for Continual
    Learning", ICML 2024.

    Args:
        orders: κ, the task orders on which greedy assignment is simulated.
        kmeans_runs: r, the k-means fits for each number of groups.
        k_offsets: Those numbers, relative to the one with the best silhouette. −1 also reserves
            coarser groups, which lets a later task join two old ones.
        merge: Where a regrouped set's prompt comes from. "retrieve": it was trained in advance.
            "average": the mean of the prompts that it replaces, which is the Avg Merge ablation.
    """

    needs = HasGroups

    def __init__(
        self,
        orders: Count = 1000,
        kmeans_runs: Whole = 100,
        k_offsets: tuple[int, ...] = (1, 2),
        merge: Merge = "retrieve",
    ) -> None:
        super().__init__()
        self.orders = orders
        self.kmeans_runs = kmeans_runs
        self.k_offsets = k_offsets
        self.merge = merge

    def on_stage_end(self, method: HasGroups, boundary: Boundary, stage: str) -> None:
        if stage != WARMUP:
            return
        bank, t, limit = method.bank, boundary.task.index, method.radius
        greedy = bank.grouping
        group, around = holding(greedy.groups, t), holding(greedy.neighbourhoods, t)
        if group != around:
            s, seed = bank.representations.cpu().double().numpy(), int(torch.randint(2**62, ()))

            def decide(before: Grouping) -> Grouping:
                settings = self.orders, self.kmeans_runs, self.k_offsets
                return refine(before, s, limit, candidates(s, around, limit, *settings, seed))

            [bank.grouping] = boundary.map(decide, [greedy], "grouping")
            if joined := without(group, t):
                # The task's group took this entry over, and has not trained it yet.
                bank[joined] = bank[group]
            if self.merge == "average":
                _average(bank, greedy, t)
            else:
                for tasks in bank.grouping.trained:
                    bank[tasks] = bank[without(tasks, t)]
                bank.keep([*bank.grouping.groups, *bank.grouping.reserved])
        boundary.log({"grouping/groups_saved": len(greedy.groups) - len(bank.grouping.groups)})


def _average(bank: GroupBank, greedy: Grouping, t: int) -> None:
    """Give each new group the mean of the old active entries that it meets, and keep no others."""
    old = [tasks for tasks in ordered(without(x, t) for x in greedy.groups) if tasks]
    groups = bank.grouping.groups
    for group in groups:
        if group not in old:
            parts = bank.stacked([x for x in old if set(x) & set(group)] or [()])
            bank[group] = {name: tensor.mean(0) for name, tensor in parts.items()}
    bank.keep(groups)
    bank.grouping = replace(bank.grouping, trained=(holding(groups, t),), contested=False)
