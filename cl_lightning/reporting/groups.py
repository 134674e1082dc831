"""Runs grouped by all but their seeds, and what speaks against comparing them."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from statistics import fmean, stdev
from typing import Any

from cl_lightning.core.errors import did_you_mean, listing
from cl_lightning.core.text import printable
from cl_lightning.plots.comparison import Line, MeanAndStd
from cl_lightning.reporting.columns import COSTS, OPERATIONS
from cl_lightning.reporting.runs import RunSummary
from cl_lightning.reporting.tables import TableEntry, number

#: The conditions that change with the order of the classes or tasks.
_OF_THE_ORDER = ("split", "class order")

#: The `reference` of an upper bound.
ALL_AT_ONCE = "learns all classes at once"


@dataclass(frozen=True)
class Group:
    """Finished runs that differ only in their seeds and orders, or a single unfinished one.

    Attributes:
        variant: What sets them apart from other runs of the same experiment.
        reference: Why they are not ranked, if they are not.
    """

    runs: list[RunSummary]
    variant: str = ""
    reference: str = ""

    @property
    def finished(self) -> bool:
        return self.runs[0].finished

    @property
    def label(self) -> str:
        run = self.runs[0]
        notes = [self.variant] if self.variant else []
        if self.validates:
            notes.append("validation")
        if not run.finished:
            notes.append(f"unfinished, {len(run.tasks)} task(s) done")
        return printable(f"{run.experiment} ({', '.join(notes)})" if notes else run.experiment)

    @property
    def validates(self) -> bool:
        return any(run.split == "validation" for run in self.runs)

    def entry(self, metric: str) -> TableEntry:
        """Return a metric as a table shows it."""
        mean, std = self.mean_and_std(metric)
        if metric not in COSTS or mean is None:
            return number(mean, std)
        return number(mean / COSTS[metric].unit, digits=COSTS[metric].digits)

    def curve(self, label: str, pooled: bool = False) -> Line:
        """Return the accuracy after each task. All classes at once are no stream's first task."""
        curves = [run.curve(pooled) for run in self.runs]
        points = [mean_and_std(accuracies) for accuracies in zip_longest(*curves)]
        tasks = range(1, len(points) + 1)
        return Line(label, tasks, points, is_level=self.reference == ALL_AT_ONCE)

    def mean_and_std(self, metric: str) -> MeanAndStd:
        """Return the mean and the sample standard deviation. A mean over a null is null."""
        return mean_and_std([run.metric(metric) for run in self.runs])

    def by_pair(self, metric: str) -> dict[tuple[int | None, str], float]:
        """Return the metric of each run that has it, by the run's seed and replicate."""
        values = {(run.seed, run.replicate): run.metric(metric) for run in self.runs}
        return {pair: value for pair, value in values.items() if value is not None}

    def csv_values(self, metrics: Sequence[str]) -> list[float | None]:
        """Return the values under `csv_header`."""
        values: list[float | None] = []
        for metric in metrics:
            values += self.mean_and_std(metric)
        return values


def curve_axis(groups: Iterable[Group]) -> str:
    """Say what the points of these groups' curves follow."""
    kinds: set[str] = set()
    for group in groups:
        kinds.update("evaluation period" if run.is_blurry else "task" for run in group.runs)
    return "after " + (" or ".join(sorted(kinds)) or "task")


def csv_header(metrics: Sequence[str]) -> list[str]:
    """Name a column for each metric's mean, and one for its standard deviation."""
    names = []
    for metric in metrics:
        names += [f"{metric}_mean", f"{metric}_std"]
    return names


def mean_and_std(values: Sequence[float | None]) -> MeanAndStd:
    known = [value for value in values if value is not None]
    if not known or len(known) < len(values):
        return MeanAndStd(None, None)
    return MeanAndStd(fmean(known), stdev(known) if len(known) > 1 else None)


def group_runs(runs: Sequence[RunSummary]) -> list[Group]:
    """Group the seeds of each experiment: the best first, and unfinished runs last."""
    by_experiment = defaultdict(list)
    unfinished = []
    for run in runs:
        if run.finished:
            by_experiment[run.experiment, run.split].append(run)
        else:
            unfinished.append(Group([run]))
    groups = []
    for experiment_runs in by_experiment.values():
        groups += _variants(experiment_runs)

    def best_first(group: Group) -> tuple[float, str]:
        return -(group.mean_and_std("final_average_accuracy").mean or 0), group.label

    return sorted(groups, key=best_first) + unfinished


def _variants(runs: Sequence[RunSummary]) -> list[Group]:
    """Split an experiment's runs by all that differs among them, and name each part by that."""
    has_orders = len({run.replicate for run in runs}) > 1
    keys = _differing_keys([_facts(run, has_orders) for run in runs])
    by_values = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.seed or 0):
        facts = _facts(run, has_orders)
        by_values[tuple(str(facts.get(key)) for key in keys)].append(run)
    # Settings say more than hashes do, so those count only as far as they are needed.
    needed = 0
    while len({values[:needed] for values in by_values}) < len(by_values):
        needed += 1
    groups = []
    for values, variant_runs in by_values.items():
        differences = [f"{keys[index]}={_short(values[index])}" for index in range(needed)]
        groups.append(Group(variant_runs, listing(differences, limit=4)))
    return groups


def _facts(run: RunSummary, has_orders: bool) -> dict[str, Any]:
    facts = (run.settings or {}) | run.identity
    if has_orders and run.replicate:
        facts["images"] = run.images_in_any_order
    return facts


def _differing_keys(records: Sequence[Mapping[str, Any]]) -> list[str]:
    all_keys: dict[str, Any] = {}
    for record in records:
        all_keys |= record
    differing = []
    for key in all_keys:
        if any(record.get(key) != records[0].get(key) for record in records):
            differing.append(key)
    return differing


def _short(value: str) -> str:
    return value if len(value) <= 32 else hashlib.sha256(ascii(value).encode()).hexdigest()[:6]


def missing_metrics(groups: Sequence[Group], metrics: Sequence[str]) -> list[str]:
    """Name each column that stays empty."""
    runs: list[RunSummary] = []
    for group in groups:
        runs += group.runs
    lines = []
    for metric in metrics:
        if not runs or any(run.metric(metric) is not None for run in runs):
            continue
        if metric in OPERATIONS:
            hint = " Only runs with --trainer.count_operations true have it."
        else:
            hint = did_you_mean(metric, _names_of_numbers(runs))
        lines.append(f"No run has the metric '{printable(metric)}'.{hint}")
    return lines


def _names_of_numbers(runs: Sequence[RunSummary]) -> list[str]:
    names: list[str] = []
    for run in runs:
        names += run.metrics
        names += [f"diagnostics/{name}" for name in run.results.get("diagnostics", ())]
        for readout, results in run.results.get("readouts", {}).items():
            names += [f"readouts/{readout}/{name}" for name in results]
    known = dict.fromkeys(names)
    return [name for name in known if any(run.metric(name) is not None for run in runs)]


def warnings_about(groups: Sequence[Group]) -> list[str]:
    """Name each difference between the runs that makes the table unfair."""
    # A condition → each of its values → the runs that have it.
    conditions: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for group in groups:
        for run in group.runs:
            for name, value in _conditions(run, group).items():
                conditions[name][value].append(f"{group.label} seed {run.seed}")
    if len(conditions["split"]) > 1:
        conditions.pop("images", None)  # That would only repeat it.
    lines = []
    for name, runs_by_value in conditions.items():
        if len(runs_by_value) > 1:
            sides = "; against ".join(listing(side, limit=3) for side in runs_by_value.values())
            lines.append(f"The runs differ in {name}: {sides}.")
    for group in groups:
        counts = Counter((run.seed, run.replicate) for run in group.runs)
        repeated = dict.fromkeys(seed for (seed, _), count in counts.items() if count > 1)
        if repeated:
            lines.append(f"{group.label} has more than one run with seed {listing(repeated)}.")
    return lines


def _conditions(run: RunSummary, group: Group) -> dict[str, str]:
    """Return a run's conditions. In a row of several orders, each run stands for all of them."""
    conditions = dict(run.conditions)
    if run.seed_draws_stream or any(other.replicate != run.replicate for other in group.runs):
        for name in conditions.keys() & {*_OF_THE_ORDER, "images"}:
            values = {other.conditions.get(name, "") for other in group.runs}
            conditions[name] = "".join(sorted(values))
    if group.reference and len(run.tasks) == 1:  # One task has no order.
        for name in _OF_THE_ORDER:
            conditions.pop(name, None)
    return conditions
