"""The table, the curves and the page of a study."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from cl_lightning.core.errors import did_you_mean
from cl_lightning.core.text import printable
from cl_lightning.plots.canvas import pdf, png
from cl_lightning.plots.comparison import curves
from cl_lightning.reporting.groups import Group, csv_header, warnings_about
from cl_lightning.reporting.page import render
from cl_lightning.reporting.runs import COSTS, LABELS, is_better, label_of
from cl_lightning.reporting.tables import (
    Table,
    TableEntry,
    TableRow,
    as_csv,
    as_latex,
    as_markdown,
    count,
    number,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POOLED = ("last_accuracy", "average_incremental_accuracy", "pooled_accuracy")


class CellResult(NamedTuple):
    """What came of an experiment on a data set.

    Attributes:
        seeds: How many runs there should be. `group` has those that have finished.
        chosen: The searched settings that they had.
        trials: Each setting that was tried, with its score on validation images.
    """

    experiment: str
    data: str
    seeds: int
    group: Group
    chosen: dict[str, str]
    trials: list[tuple[dict[str, str], float | None]]

    @property
    def label(self) -> str:
        return printable(f"{self.experiment} on {self.data}" if self.data else self.experiment)


@dataclass(frozen=True)
class StudyReport:
    """Experiments × data sets. `published` maps (source, row, data set) to each metric's value."""

    name: str
    results: Sequence[CellResult]
    metrics: Sequence[str]
    published: Mapping[tuple[str, str, str], Sequence[float | None]]
    notes: Sequence[str]
    failures: Sequence[str]

    @cached_property
    def experiments(self) -> list[str]:
        return list(dict.fromkeys(result.experiment for result in self.results))

    @cached_property
    def columns(self) -> dict[str, dict[str, CellResult]]:
        """The results by data set and experiment."""
        columns: dict[str, dict[str, CellResult]] = {}
        for result in self.results:
            columns.setdefault(result.data, {})[result.experiment] = result
        return columns

    def table(self) -> Table:
        """Return the main table, which has a column for each data set and metric."""
        titles, labels, columns = [], [], []
        for data in self.columns:
            for metric in self.metrics:
                titles.append(self._title(data))
                labels.append(printable(label_of(metric)))
                columns.append(self._column(data, metric))
        rows = []
        for name in self.experiments:
            entries = [column.get(name, number(None)) for column in columns]
            rows.append(TableRow(printable(name), entries))

        notes = ["Accuracy in percent; mean ± standard deviation over the seeds; the best in bold."]
        published_rows = dict.fromkeys(
            (source, name) for source, name, data in self.published if data in self.columns
        )
        if published_rows:
            rows += [self._published_row(source, name) for source, name in published_rows]
            cited = "; ".join(dict.fromkeys(printable(source) for source, _ in published_rows))
            notes.append(f"† Published, and not measured here: {cited}.")
        notes += map(printable, self.notes)

        if len(self.metrics) == 1 and "" not in self.columns:
            notes[0] = f"The columns show: {labels[0]}. {notes[0]}"
            return Table(["experiment", *titles], rows, notes=notes)
        return Table(["experiment", *labels], rows, titles if any(titles) else (), notes)

    def warnings(self) -> list[str]:
        """Name empty columns, and what speaks against comparing the rows of one."""
        measured: list[str] = []
        for result in self.results:
            for run in result.group.runs:
                measured += [name for name, value in run.metrics.items() if value is not None]
        lines = []
        for metric in self.metrics:
            if measured and metric not in measured:
                hint = did_you_mean(metric, measured)
                lines.append(f"No run has the metric '{printable(metric)}'.{hint}")
        for data, column in self.columns.items():
            groups = [_named_by_row(result) for result in column.values() if result.group.runs]
            prefix = f"On {printable(data)}: " if data else ""
            lines += [prefix + line for line in warnings_about(groups)]
        return lines

    def files(self, file_name: Callable[[str], str]) -> dict[str, str | bytes]:
        """Return each file's content by its name. `file_name` makes a data set's name fit."""
        curve_files: dict[str, bytes] = {}
        curves_by_title = {}
        for data in self.columns:
            figure = self._curves(data)
            stem = file_name(f"curves-{data}") if data else "curves"
            curve_files[f"{stem}.pdf"] = pdf(figure)
            curve_files[f"{stem}.png"] = curves_by_title[self._title(data)] = png(figure)
        table = self.table()
        warnings = [*self.failures, *self.warnings()]
        page = render(
            "study.html",
            title=self.name,
            warnings=warnings,
            table=table,
            curves=curves_by_title,
            search=self._search_table(),
            details=self._details_table(),
        )
        return {
            "table.csv": self._csv(),
            "table.tex": as_latex(table, warnings),
            "table.md": as_markdown(table, warnings),
            "index.html": page,
            **curve_files,
        }

    def _validates(self, data: str) -> bool:
        """Tell whether a whole column is scored on validation images."""
        groups = [result.group for result in self.columns[data].values() if result.group.runs]
        return bool(groups) and all(group.validates for group in groups)

    def _title(self, data: str) -> str:
        title = f"{data} (validation)" if self._validates(data) else data
        return printable(title.strip())

    def _published_row(self, source: str, name: str) -> TableRow:
        entries: list[TableEntry] = []
        for data in self.columns:
            values = self.published.get((source, name, data), [None] * len(self.metrics))
            entries += map(number, values)
        return TableRow(printable(name), entries, published=True)

    def _column(self, data: str, metric: str) -> dict[str, TableEntry]:
        """Return each experiment's entry. One on other images than the rest cannot be the best."""
        entries, comparable = {}, {}
        for name, result in self.columns[data].items():
            group = result.group
            entry = group.entry(metric) if group.runs else TableEntry("failed")
            text = entry.text
            if 0 < len(group.runs) < result.seeds:
                text += f" ({len(group.runs)} of {result.seeds})"
            if group.validates and not self._validates(data):
                text += " (validation)"
            elif entry.value is not None:
                comparable[name] = round(entry.value, 2)
            entries[name] = entry._replace(text=text)
        if len(comparable) > 1:
            for name, value in comparable.items():
                is_beaten = any(is_better(metric, other, value) for other in comparable.values())
                entries[name] = entries[name]._replace(best=not is_beaten)
        return entries

    def _curves(self, data: str) -> "Figure":
        pooled = self.metrics[0] in _POOLED
        all_validate = self._validates(data)
        lines = []
        for name, result in self.columns[data].items():
            label = printable(name)
            if result.group.validates and not all_validate:
                label += " (validation)"
            lines.append((label, result.group.curve(pooled)))
        quantity = "accuracy" if pooled else "average accuracy"
        if all_validate:
            quantity += " on validation images"
        return curves(lines, f"{quantity} (%)", order=list(map(printable, self.experiments)))

    def _csv(self) -> str:
        searched_keys: dict[str, str] = {}
        for result in self.results:
            searched_keys |= result.chosen
        metrics = list(dict.fromkeys([*self.metrics, *LABELS, *COSTS]))
        header = ["experiment", "data", "seeds", "evaluation_split"]
        rows: list[Sequence[object]] = [[*header, *searched_keys, *csv_header(metrics)]]
        for result in self.results:
            runs = result.group.runs
            split = runs[0].split if runs else None
            chosen = [result.chosen.get(key) for key in searched_keys]
            values = result.group.csv_values(metrics)
            rows.append([result.experiment, result.data, len(runs), split, *chosen, *values])
        return as_csv(rows)

    def _search_table(self) -> Table | None:
        rows = []
        for result in self.results:
            for setting, score in result.trials:
                words = ", ".join(f"{key} = {value}" for key, value in setting.items())
                score_entry = number(score)._replace(best=setting == result.chosen)
                rows.append(TableRow(result.label, [TableEntry(printable(words)), score_entry]))
        header = ["experiment", "setting", f"{label_of(self.metrics[0])} on validation images"]
        return Table(header, rows, notes=["The chosen setting is in bold."]) if rows else None

    def _details_table(self) -> Table:
        metrics = [metric for metric in (*LABELS, *COSTS) if metric != "pooled_accuracy"]
        rows = []
        for result in self.results:
            group = result.group
            label = f"{result.label} (validation)" if group.validates else result.label
            rows.append(TableRow(label, [count(len(group.runs)), *map(group.entry, metrics)]))
        return Table(["experiment", "seeds", *map(label_of, metrics)], rows)


def _named_by_row(result: CellResult) -> Group:
    return Group([replace(run, experiment=result.experiment) for run in result.group.runs])
