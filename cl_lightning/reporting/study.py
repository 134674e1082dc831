"""The table, the curves and the page of a study."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from cl_lightning.core.errors import did_you_mean
from cl_lightning.plots.canvas import pdf, png
from cl_lightning.plots.comparison import curves
from cl_lightning.reporting.groups import Group, printable, warnings_about
from cl_lightning.reporting.page import render
from cl_lightning.reporting.runs import COSTS, LABELS, is_better, label_of
from cl_lightning.reporting.tables import Entry, Row, Table, as_csv, as_latex, as_markdown, number

_POOLED = ("last_accuracy", "average_incremental_accuracy", "pooled_accuracy")


class Outcome(NamedTuple):
    """What came of an experiment on a data set.

    Attributes:
        seeds: How many runs there should be. `group` has those that have finished.
        chosen: The searched settings that they had.
        trials: Each setting that was tried, with its figure on validation images.
    """

    experiment: str
    data: str
    seeds: int
    group: Group
    chosen: dict[str, str]
    trials: list[tuple[dict[str, str], float | None]]


@dataclass(frozen=True)
class StudyReport:
    """Experiments × data sets. `published` maps (source, row, data set) to each metric's figure."""

    name: str
    outcomes: Sequence[Outcome]
    metrics: Sequence[str]
    published: Mapping[tuple[str, str, str], Sequence[float | None]]
    notes: Sequence[str]
    failures: Sequence[str]

    @cached_property
    def columns(self) -> dict[str, dict[str, Outcome]]:
        """The outcomes by data set and experiment."""
        found: dict[str, dict[str, Outcome]] = {}
        for outcome in self.outcomes:
            found.setdefault(outcome.data, {})[outcome.experiment] = outcome
        return found

    def table(self) -> Table:
        names = list(dict.fromkeys(x.experiment for x in self.outcomes))
        places = [(data, index) for data in self.columns for index in range(len(self.metrics))]
        cells = [self._column(data, self.metrics[index]) for data, index in places]
        rows = [Row(printable(x), [own.get(x, number(None)) for own in cells]) for x in names]
        sources = dict.fromkeys(key[:2] for key in self.published if key[2] in self.columns)
        for source, name in sources:
            figures = [self.published.get((source, name, data)) for data, _ in places]
            entries = [
                number(x[i] if x else None) for x, (_, i) in zip(figures, places, strict=True)
            ]
            rows.append(Row(printable(name), entries, published=True))
        titles = [self._title(data) for data, _ in places]
        labels = [printable(label_of(self.metrics[index])) for _, index in places]
        notes = ["Accuracy in percent; mean ± standard deviation over the seeds; the best in bold."]
        if sources:
            cited = "; ".join(dict.fromkeys(printable(source) for source, _ in sources))
            notes.append(f"† Published, and not measured here: {cited}.")
        notes += map(printable, self.notes)
        if len(self.metrics) == 1 and "" not in self.columns:
            notes[0] = f"The columns show: {labels[0]}. {notes[0]}"
            return Table(["experiment", *titles], rows, notes=notes)
        return Table(["experiment", *labels], rows, titles if any(titles) else (), notes)

    def warnings(self) -> list[str]:
        """Name empty columns, and what speaks against comparing the rows of one."""
        runs = [run for outcome in self.outcomes for run in outcome.group.runs]
        known = {name: None for run in runs for name, x in run.figures.items() if x is not None}
        missing = [name for name in self.metrics if runs and name not in known]
        lines = [
            f"No run has the figure '{printable(x)}'.{did_you_mean(x, known)}" for x in missing
        ]
        for data, column in self.columns.items():
            groups = [_renamed(x) for x in column.values() if x.group.runs]
            lines += [f"On {printable(data)}: {x}" if data else x for x in warnings_about(groups)]
        return lines

    def files(self, file_name: Callable[[str], str]) -> dict[str, str | bytes]:
        """Return each file's content by its name. `file_name` makes a data set's name fit."""
        table, warnings = self.table(), [*self.failures, *self.warnings()]
        figures = {data: self._curves(data) for data in self.columns}
        pictures = {data: png(figure) for data, figure in figures.items()}
        page = render(
            "study.html",
            title=self.name,
            warnings=warnings,
            table=table,
            curves={self._title(data): picture for data, picture in pictures.items()},
            search=self._search_table(),
            details=self._details(),
        )
        return {
            "table.csv": as_csv(self._rows()),
            "table.tex": as_latex(table, warnings),
            "table.md": as_markdown(table, warnings),
            "index.html": page,
            **{
                f"{file_name(f'curves-{k}') if k else 'curves'}.{suffix}": content
                for k, x in figures.items()
                for suffix, content in (("pdf", pdf(x)), ("png", pictures[k]))
            },
        }

    def _validates(self, data: str) -> bool:
        groups = [x.group for x in self.columns[data].values() if x.group.runs]
        return bool(groups) and all(x.validates for x in groups)

    def _title(self, data: str) -> str:
        return printable(f"{data} {'(validation)' * self._validates(data)}".strip())

    def _column(self, data: str, metric: str) -> dict[str, Entry]:
        entries, rivals = {}, []
        for name, outcome in self.columns[data].items():
            group = outcome.group
            entry = group.entry(metric) if group.runs else Entry("failed")
            notes = [f"{len(group.runs)} of {outcome.seeds}"] * (
                0 < len(group.runs) < outcome.seeds
            )
            if group.validates and not self._validates(data):
                notes.append("validation")
            elif entry.value is not None:
                rivals.append(round(entry.value, 2))
            entries[name] = entry._replace(text=entry.text + "".join(f" ({x})" for x in notes))
        for name, entry in entries.items():
            if entry.value is not None and rivals[1:] and "validation" not in entry.text:
                beaten = any(is_better(metric, x, round(entry.value, 2)) for x in rivals)
                entries[name] = entry._replace(best=not beaten)
        return entries

    def _curves(self, data: str) -> Any:
        pooled, validates = self.metrics[0] in _POOLED, self._validates(data)
        lines = [
            (
                printable(name) + " (validation)" * (x.group.validates and not validates),
                x.group.curve(pooled),
            )
            for name, x in self.columns[data].items()
        ]
        kind = ("accuracy" if pooled else "average accuracy") + " on validation images" * validates
        return curves(
            lines,
            f"{kind} (%)",
            list(dict.fromkeys(printable(x.experiment) for x in self.outcomes)),
        )

    def _rows(self) -> list[Sequence[object]]:
        keys = list(dict.fromkeys(key for x in self.outcomes for key in x.chosen))
        names = list(dict.fromkeys([*self.metrics, *LABELS, *COSTS]))
        figures = [f"{name}_{part}" for name in names for part in ("mean", "std")]
        rows: list[Sequence[object]] = [
            ["experiment", "data", "seeds", "evaluation_split", *keys, *figures]
        ]
        for x in self.outcomes:
            split = x.group.runs[0].split if x.group.runs else None
            numbers = [value for name in names for value in x.group.figure(name)]
            rows.append(
                [x.experiment, x.data, len(x.group.runs), split, *map(x.chosen.get, keys), *numbers]
            )
        return rows

    def _search_table(self) -> Table | None:
        rows = [
            Row(_where(x), [Entry(_words(tried)), number(score)._replace(best=tried == x.chosen)])
            for x in self.outcomes
            for tried, score in x.trials
        ]
        header = ["experiment", "setting", f"{label_of(self.metrics[0])} on validation images"]
        return Table(header, rows, notes=["The chosen setting is in bold."]) if rows else None

    def _details(self) -> Table:
        names = [x for x in (*LABELS, *COSTS) if x != "pooled_accuracy"]

        def row(x: Outcome) -> Row:
            label, count = _where(x) + " (validation)" * x.group.validates, len(x.group.runs)
            return Row(label, [Entry(str(count), count), *map(x.group.entry, names)])

        return Table(["experiment", "seeds", *map(label_of, names)], [*map(row, self.outcomes)])


def _where(outcome: Outcome) -> str:
    return printable(" on ".join(filter(None, [outcome.experiment, outcome.data])))


def _words(setting: Mapping[str, str]) -> str:
    return printable(", ".join(f"{key} = {value}" for key, value in setting.items()))


def _renamed(outcome: Outcome) -> Group:
    return Group([replace(run, experiment=outcome.experiment) for run in outcome.group.runs])
