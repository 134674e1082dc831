"""AdaPromptCL's grouping of tasks, as pure functions of their unit vectors s [T, D].

Tasks count from 0, and t, the newest, is the last row of s.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from cl_lightning.nn.routing.centres import kmeans

#: A sorted set of tasks.
Group = tuple[int, ...]
#: Sorted sets of tasks.
Groups = tuple[Group, ...]


@dataclass(frozen=True)
class Grouping:
    """Which tasks share a prompt, and which might later.

    Attributes:
        groups: 𝒢, the active groups: a partition of the tasks.
        neighbourhoods: 𝒩, a coarser partition. Groups are refined within one of these.
        reserved: The prospective groups. With 𝒢 they make up the bank ℬ.
        trained: New, the sets whose prompts the newest task trains.
        contested: Whether other groupings were weighed for the newest task.
    """

    groups: Groups = ()
    neighbourhoods: Groups = ()
    reserved: Groups = ()
    trained: Groups = ()
    contested: bool = False


def ordered(sets: Iterable[Iterable[int]]) -> Groups:
    """Write sets of tasks in the one form that can be compared."""
    return tuple(sorted({tuple(sorted(tasks)) for tasks in sets}))


def holding(sets: Groups, task: int) -> Group:
    """Return the set of a partition that holds a task."""
    return next(tasks for tasks in sets if task in tasks)


def without(tasks: Group, task: int) -> Group:
    return tuple(other for other in tasks if other != task)


def radius(s: np.ndarray, tasks: Group) -> float:
    """Return ρ(A): the root mean square distance of a set's vectors to their centroid."""
    return math.sqrt(s[list(tasks)].var(axis=0).sum())


def pick(s: np.ndarray, task: int, sets: Groups, limit: float) -> Group:
    """Return the set with the nearest centroid if ρ stays within `limit` with the task, or ()."""
    if not sets:
        return ()

    def distance(tasks: Group) -> float:
        return float(np.linalg.norm(s[task] - s[list(tasks)].mean(0)))

    nearest = min(sorted(sets), key=distance)  # A tie goes to the set with the lowest task.
    return nearest if radius(s, (*nearest, task)) <= limit else ()


def assign(before: Grouping, s: np.ndarray, limit: float, gamma: float) -> Grouping:
    """Put the newest task into the nearest group that can take it, or into one of its own."""
    t = len(s) - 1
    joined = pick(s, t, before.groups, limit)
    if joined:
        neighbourhood = holding(before.neighbourhoods, joined[0])
    else:
        neighbourhood = pick(s, t, before.neighbourhoods, gamma * limit)
    reserved = before.reserved
    if neighbourhood == joined:
        # Once a neighbourhood is one group, none of its reserved sets can be of use again.
        reserved = tuple(tasks for tasks in reserved if tasks[0] not in neighbourhood)
    return Grouping(
        groups=_with_task(before.groups, joined, t),
        neighbourhoods=_with_task(before.neighbourhoods, neighbourhood, t),
        reserved=reserved,
        trained=((*joined, t),),
    )


def simulate(s: np.ndarray, order: Sequence[int], limit: float) -> Groups:
    """Assign tasks greedily in this order, then move each to its nearest centroid once."""
    # Running sums make this `pick` without the recomputation, since it runs κ times a task.
    sums = np.zeros((len(order), s.shape[1]))  # Σ s of each group
    squares = np.zeros(len(order))  # Σ ‖s‖²
    sizes = np.zeros(len(order))
    lowest = np.full(len(order), len(s))  # Its lowest task, which breaks ties.
    count = 0

    def nearest(task: int) -> int:
        distances = np.linalg.norm(sums[:count] / sizes[:count, None] - s[task], axis=1)
        return int(np.lexsort((lowest[:count], distances))[0])

    for task in order:
        square = s[task] @ s[task]
        target = count  # A new group, unless the nearest one can take the task.
        if count:
            k = nearest(task)
            centroid = (sums[k] + s[task]) / (sizes[k] + 1)
            squared_radius = (squares[k] + square) / (sizes[k] + 1) - centroid @ centroid
            if squared_radius <= limit**2:
                target = k
        sums[target] += s[task]
        squares[target] += square
        sizes[target] += 1
        lowest[target] = min(lowest[target], task)
        count = max(count, target + 1)
    return _partition(order, [nearest(task) for task in order])


def candidates(
    s: np.ndarray,
    tasks: Group,
    limit: float,
    orders: int,
    kmeans_runs: int,
    k_offsets: Sequence[int],
    seed: int,
) -> set[Groups]:
    """Return plausible partitions of a neighbourhood: from other task orders, and from k-means."""
    n, generator = len(tasks), np.random.default_rng(seed)
    # n vectors span n dimensions at most. Coordinates in that span keep all their distances.
    basis, _ = np.linalg.qr(s[list(tasks)].T)
    s = (s[:, None] @ basis)[:, 0]
    tried: Iterable[Sequence[int]] = permutations(tasks)
    if math.factorial(n) > orders:
        tried = (generator.permutation(tasks).tolist() for _ in range(orders))
    simulated = Counter(simulate(s, order, limit) for order in tried)
    fewest = min(map(len, simulated))
    found = {partition for partition in simulated if len(partition) <= fewest + 1}

    best = _best_count(s, tasks, simulated) or fewest
    for offset in k_offsets:
        if not 1 <= best + offset <= n:
            continue
        for kmeans_seed in generator.integers(2**32, size=kmeans_runs):
            clusters = kmeans(s[list(tasks)], best + offset, kmeans_seed, starts=5)
            found.add(_partition(tasks, clusters.labels_))
    return found


def refine(greedy: Grouping, s: np.ndarray, limit: float, found: Iterable[Groups]) -> Grouping:
    """Reserve the feasible candidates' sets, and adopt a candidate that needs fewer groups.

    `found` are partitions of the newest task's neighbourhood.
    """
    t = len(s) - 1
    neighbourhood = holding(greedy.neighbourhoods, t)
    present = tuple(group for group in greedy.groups if group[0] in neighbourhood)
    # ℬ before this task. The empty set stands for the warm-up's entry.
    bank = {without(group, t) for group in greedy.groups} | {*greedy.reserved, ()}

    def is_feasible(partition: Groups) -> bool:
        """Old images are gone, so each set needs a prompt that its old tasks have trained."""
        return all(without(group, t) in bank for group in partition)

    def is_better(partition: Groups) -> bool:
        fits = all(radius(s, group) <= limit for group in partition)
        return fits and len(partition) < len(present)

    def cost(partition: Groups) -> tuple[int, float, Groups]:
        spread = sum(len(group) * radius(s, group) ** 2 for group in partition)
        return len(partition), spread, partition

    feasible = list(filter(is_feasible, {present, *found}))
    new = {holding(partition, t) for partition in feasible}
    adopted = min(filter(is_better, feasible), key=cost, default=present)
    groups = (set(greedy.groups) - set(present)) | set(adopted)
    return replace(
        greedy,
        groups=ordered(groups),
        reserved=ordered((bank | new) - groups - {()}),
        trained=ordered(new),
        contested=True,
    )


def main_epochs(grouping: Grouping, most: int, per_entry: int) -> int:
    """Return E, the epochs that follow the newest task's warm-up."""
    trained = grouping.trained
    if not trained or trained == ((0,),):  # The first task keeps its warmed-up prompt.
        return 0
    if len(trained) == 1:
        is_new_group = len(trained[0]) == 1
        if is_new_group or grouping.contested:
            return most
    return min(per_entry * len(trained), most)


def _with_task(partition: Groups, chosen: Group, task: int) -> Groups:
    """Add a task to one set of a partition, or as a set of its own if `chosen` is empty."""
    others = [tasks for tasks in partition if tasks != chosen]
    return ordered([*others, (*chosen, task)])


def _best_count(s: np.ndarray, tasks: Group, simulated: Counter[Groups]) -> int | None:
    """Return k*, the number of groups with the best mean silhouette, if any count has one."""
    from sklearn.metrics import silhouette_score

    scores: dict[int, list[float]] = defaultdict(list)
    for partition, times in simulated.items():
        if 1 < len(partition) < len(tasks):
            labels = [holding(partition, task)[0] for task in tasks]
            scores[len(partition)] += [silhouette_score(s[list(tasks)], labels)] * times
    return max(sorted(scores), key=lambda k: float(np.mean(scores[k])), default=None)


def _partition(tasks: Sequence[int], labels: Iterable[int]) -> Groups:
    sets = defaultdict(list)
    for task, label in zip(tasks, labels, strict=True):
        sets[label].append(task)
    return ordered(sets.values())
