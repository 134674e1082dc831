"""Runs grouped by all but their seeds, and what speaks against comparing them."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from statistics import fmean, stdev

from cl_lightning.core.errors import listing
from cl_lightning.reporting.runs import COSTS, RunSummary
from cl_lightning.reporting.tables import Entry, number


@dataclass(frozen=True)
class Group:
    """Finished runs that differ only in their seeds, or a single unfinished one.

    Attributes:
        variant: What sets them apart from other runs of the same experiment.
    """

    runs: list[RunSummary]
    variant: str = ""

    @property
    def finished(self) -> bool:
        return self.runs[0].finished

    @property
    def label(self) -> str:
        run = self.runs[0]
        unfinished = f"unfinished, {len(run.tasks)} task(s) done" * (not run.finished)
        notes = ", ".join(filter(None, [self.variant, "validation" * self.validates, unfinished]))
        return printable(f"{run.experiment} ({notes})" if notes else run.experiment)

    @property
    def validates(self) -> bool:
        return any(run.split == "validation" for run in self.runs)

    def entry(self, name: str) -> Entry:
        """Return a figure as a table shows it."""
        centre, spread = self.figure(name)
        if name not in COSTS:
            return number(centre, spread)
        _, unit, digits = COSTS[name]
        return number(centre and centre / unit, digits=digits)

    def curve(self, pooled: bool = False) -> list[tuple[float | None, float | None]]:
        """Return the mean and the spread of the accuracy after each task."""
        return [*map(_mean_and_spread, zip_longest(*(run.curve(pooled) for run in self.runs)))]

    def figure(self, name: str) -> tuple[float | None, float | None]:
        """Return the mean and the sample standard deviation. A mean over a null is null."""
        return _mean_and_spread([run.figures.get(name) for run in self.runs])


def printable(name: str) -> str:
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in name)


def _mean_and_spread(values: Sequence[float | None]) -> tuple[float | None, float | None]:
    known = [x for x in values if x is not None]
    if not known or len(known) < len(values):
        return None, None
    return fmean(known), stdev(known) if len(known) > 1 else None


def group_runs(runs: Sequence[RunSummary]) -> list[Group]:
    """Group the seeds of each experiment: the best first, and unfinished runs last."""
    finished = defaultdict(list)
    for run in runs:
        if run.finished:
            finished[run.experiment, run.split].append(run)
    groups = [group for own in finished.values() for group in _variants(own)]
    groups.sort(key=lambda x: (-(x.figure("final_average_accuracy")[0] or 0), x.label))
    return groups + [Group([run]) for run in runs if not run.finished]


def _variants(runs: Sequence[RunSummary]) -> list[Group]:
    """Split an experiment's runs by all that differs among them, and name each part by that."""
    facts = [(run.settings or {}) | run.identity for run in runs]
    keys = [
        k
        for k in {k: None for x in facts for k in x}
        if any(x.get(k) != facts[0].get(k) for x in facts)
    ]
    parts = defaultdict(list)
    for run, own in sorted(zip(runs, facts, strict=True), key=lambda pair: pair[0].seed or 0):
        parts[tuple(str(own.get(key)) for key in keys)].append(run)
    # Settings say more than hashes do, so those count only as far as they are needed.
    shown = 0
    while len({values[:shown] for values in parts}) < len(parts):
        shown += 1
    return [
        Group(
            own,
            listing((f"{k}={_short(x)}" for k, x in zip(keys[:shown], values, strict=False)), 4),
        )
        for values, own in parts.items()
    ]


def _short(value: str) -> str:
    return value if len(value) <= 32 else hashlib.sha256(ascii(value).encode()).hexdigest()[:6]


def warnings_about(groups: Sequence[Group]) -> list[str]:
    """Name each difference between the runs that makes the table unfair."""
    lines, labelled = [], [(group.label, run) for group in groups for run in group.runs]
    for name in dict.fromkeys(name for _, run in labelled for name in run.conditions):
        sides = defaultdict(list)
        for label, run in labelled:
            if name in run.conditions:
                sides[run.conditions[name]].append(f"{label} seed {run.seed}")
        if len(sides) > 1:
            parts = "; against ".join(listing(side, limit=3) for side in sides.values())
            lines.append(f"The runs differ in {name}: {parts}.")
    for group in groups:
        if twice := [seed for seed, n in Counter(x.seed for x in group.runs).items() if n > 1]:
            lines.append(f"{group.label} has more than one run with seed {listing(twice)}.")
    return lines
