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
    nearest = min(sets, key=lambda x: (np.linalg.norm(s[task] - s[list(x)].mean(0)), x))
    return nearest if radius(s, (*nearest, task)) <= limit else ()


def assign(before: Grouping, s: np.ndarray, limit: float, gamma: float) -> Grouping:
    """Put the newest task into the nearest group that can take it, or into one of its own."""
    t = len(s) - 1
    joined = pick(s, t, before.groups, limit)
    if joined:
        around = holding(before.neighbourhoods, joined[0])
    else:
        around = pick(s, t, before.neighbourhoods, gamma * limit)
    return Grouping(
        groups=ordered({*before.groups, (*joined, t)} - {joined}),
        neighbourhoods=ordered({*before.neighbourhoods, (*around, t)} - {around}),
        # Once a neighbourhood is one group, none of its reserved sets can be of use again.
        reserved=tuple(x for x in before.reserved if around != joined or x[0] not in around),
        trained=((*joined, t),),
    )


def simulate(s: np.ndarray, order: Sequence[int], limit: float) -> Groups:
    """Assign tasks greedily in this order, then move each to its nearest centroid once."""
    # Running sums make this `pick` without the recomputation, since it runs κ times a task.
    sums, squares = np.zeros((len(order), s.shape[1])), np.zeros(len(order))
    sizes, lowest = np.zeros(len(order)), np.full(len(order), len(s))
    count = 0

    def nearest(task: int) -> int:
        distances = np.linalg.norm(sums[:count] / sizes[:count, None] - s[task], axis=1)
        return int(np.lexsort((lowest[:count], distances))[0])

    for task in order:
        square, target = s[task] @ s[task], count
        if count:
            k = nearest(task)
            centroid = (sums[k] + s[task]) / (sizes[k] + 1)
            if (squares[k] + square) / (sizes[k] + 1) - centroid @ centroid <= limit**2:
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
    for k in (best + offset for offset in k_offsets if 1 <= best + offset <= n):
        for state in generator.integers(2**32, size=kmeans_runs):
            found.add(_partition(tasks, kmeans(s[list(tasks)], k, state, starts=5).labels_))
    return found


def refine(greedy: Grouping, s: np.ndarray, limit: float, found: Iterable[Groups]) -> Grouping:
    """Reserve the feasible candidates' sets, and adopt a candidate that needs fewer groups.

    `found` are partitions of the newest task's neighbourhood.
    """
    t = len(s) - 1
    around = holding(greedy.neighbourhoods, t)
    present = tuple(group for group in greedy.groups if group[0] in around)
    bank = {without(group, t) for group in greedy.groups} | {*greedy.reserved, ()}
    feasible = [x for x in {present, *found} if all(without(group, t) in bank for group in x)]
    new = {holding(partition, t) for partition in feasible}

    def cost(partition: Groups) -> tuple[int, float, Groups]:
        return len(partition), sum(len(x) * radius(s, x) ** 2 for x in partition), partition

    better = [
        partition
        for partition in feasible
        if len(partition) < len(present) and all(radius(s, x) <= limit for x in partition)
    ]
    groups = {*greedy.groups} - {*present} | {*min(better, key=cost, default=present)}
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
    if trained in ((), ((0,),)):
        return 0
    if len(trained) == 1 and (grouping.contested or len(trained[0]) == 1):
        return most
    return min(per_entry * len(trained), most)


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
