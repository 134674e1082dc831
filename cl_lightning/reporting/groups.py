"""Runs grouped by experiment, and what speaks against comparing them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from cl_lightning.core.errors import listing
from cl_lightning.reporting.runs import Run


@dataclass(frozen=True)
class Group:
    """The finished runs of an experiment, or a single unfinished one."""

    runs: list[Run]

    @property
    def finished(self) -> bool:
        return self.runs[0].finished

    @property
    def label(self) -> str:
        run = self.runs[0]
        name = "".join(x if x.isprintable() else ascii(x)[1:-1] for x in run.experiment)
        return name if run.finished else f"{name} (unfinished, {len(run.tasks)} task(s) done)"

    def figure(self, name: str) -> tuple[float | None, float | None]:
        """Return the mean and the sample standard deviation. A mean over a null is null."""
        values = [x for run in self.runs if (x := run.figures.get(name)) is not None]
        if len(values) < len(self.runs):
            return None, None
        return fmean(values), stdev(values) if len(values) > 1 else None


def group_runs(runs: Sequence[Run]) -> list[Group]:
    """Group by experiment: the best first, and unfinished runs last."""
    finished = defaultdict(list)
    for run in runs:
        if run.finished:
            finished[run.experiment].append(run)
    groups = [Group(sorted(own, key=lambda run: run.seed or 0)) for own in finished.values()]
    groups.sort(key=lambda x: (-(x.figure("final_average_accuracy")[0] or 0), x.label))
    return groups + [Group([run]) for run in runs if not run.finished]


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
        settings = [run.settings for run in group.runs if run.settings]
        if any(x != settings[0] for x in settings):
            lines.append(
                f"The runs of {group.label} differ in their settings, but are averaged. Name them "
                "apart with --experiment."
            )
        if twice := [seed for seed, n in Counter(x.seed for x in group.runs).items() if n > 1]:
            lines.append(f"{group.label} has more than one run with seed {listing(twice)}.")
    return lines
