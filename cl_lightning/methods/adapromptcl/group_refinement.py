"""AdaPromptCL's refinement of task groups."""

from dataclasses import replace
from typing import Literal, Protocol

import torch

from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.settings import Count, Whole
from cl_lightning.methods.adapromptcl.group_bank import WARM_ENTRY, GroupBank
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
        greedy = method.bank.grouping
        t = boundary.task.index
        # A neighbourhood that is one group has no better partition.
        if holding(greedy.groups, t) != holding(greedy.neighbourhoods, t):
            method.bank.grouping = self._refined(method, boundary)
            self._initialise_entries(method.bank, greedy, t)
        groups_saved = len(greedy.groups) - len(method.bank.grouping.groups)
        boundary.log({"grouping/groups_saved": groups_saved})

    def _refined(self, method: HasGroups, boundary: Boundary) -> Grouping:
        """Weigh other partitions of the newest task's neighbourhood, on one rank for all."""
        s = method.bank.representations.cpu().double().numpy()
        seed = int(torch.randint(2**62, ()))

        def decide(greedy: Grouping) -> Grouping:
            partitions = candidates(
                s,
                holding(greedy.neighbourhoods, boundary.task.index),
                limit=method.radius,
                orders=self.orders,
                kmeans_runs=self.kmeans_runs,
                k_offsets=self.k_offsets,
                seed=seed,
            )
            return refine(greedy, s, method.radius, partitions)

        [refined] = boundary.map(decide, [method.bank.grouping], "grouping")
        return refined

    def _initialise_entries(self, bank: GroupBank, greedy: Grouping, t: int) -> None:
        """Start each set that holds task t from the entry of that set without t."""
        greedy_group = holding(greedy.groups, t)
        joined = without(greedy_group, t)
        if joined:
            # The task's group took this entry over, and has not trained it yet.
            bank[joined] = bank[greedy_group]
        if self.merge == "average":
            _average(bank, greedy, t)
            return
        for tasks in bank.grouping.trained:
            bank[tasks] = bank[without(tasks, t)]
        bank.keep([*bank.grouping.groups, *bank.grouping.reserved])


def _average(bank: GroupBank, greedy: Grouping, t: int) -> None:
    """Give each new group the mean of the old active entries that it meets, and keep no others."""
    before_task = ordered(without(group, t) for group in greedy.groups)
    old = [group for group in before_task if group]
    groups = bank.grouping.groups
    for group in groups:
        if group not in old:
            overlapping = [tasks for tasks in old if set(tasks) & set(group)]
            parts = bank.stacked(overlapping or [WARM_ENTRY])
            bank[group] = {name: tensor.mean(0) for name, tensor in parts.items()}
    bank.keep(groups)
    bank.grouping = replace(bank.grouping, trained=(holding(groups, t),), contested=False)
