"""The table, the curves and the page of a study."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from cl_lightning.core.text import printable
from cl_lightning.plots.canvas import pdf, png
from cl_lightning.plots.comparison import lines
from cl_lightning.reporting.budgets import budget_notes
from cl_lightning.reporting.columns import (
    COSTS,
    LABELS,
    USUAL_COSTS,
    direction_of,
    is_better,
    label_of,
)
from cl_lightning.reporting.groups import (
    Group,
    csv_header,
    curve_axis,
    mean_and_std,
    missing_metrics,
    warnings_about,
)
from cl_lightning.reporting.page import render
from cl_lightning.reporting.paired import (
    Difference,
    difference_entry,
    difference_note,
    paired_difference,
)
from cl_lightning.reporting.references import reference_notes, with_references
from cl_lightning.reporting.study_plots import plot_of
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
        winner: The setting that won the search. An ablation may take only a part of it.
        trials: Each setting that was tried, with its score on validation images.
    """

    experiment: str
    data: str
    seeds: int
    group: Group
    chosen: dict[str, str]
    winner: dict[str, str]
    trials: list[tuple[dict[str, str], float | None]]

    @property
    def label(self) -> str:
        return printable(f"{self.experiment} on {self.data}" if self.data else self.experiment)


@dataclass(frozen=True)
class Layout:
    """What a study's file says about its table.

    Attributes:
        metrics: The columns of each data set. The first decides the search.
        notes: What a reader of the table must know.
        published: (source, row, data set) → a value for each of `metrics`.
        against: The row from which the others' paired differences are taken.
        averages: Further columns by name, each the mean over some data sets.
        references: Rows that are not ranked, beside those whose runs show that they cannot be.
        ranked: Whether the rows are sorted by the first column, and not as in the file.
        bold: Whether each column's best is marked.
        plots: Costs, settings and logged metrics, each of which gets a plot.
    """

    metrics: Sequence[str]
    notes: Sequence[str] = ()
    published: Mapping[tuple[str, str, str], Sequence[float | None]] = field(default_factory=dict)
    against: str | None = None
    averages: Mapping[str, Sequence[str]] = field(default_factory=dict)
    references: Sequence[str] = ()
    ranked: bool = False
    bold: bool = True
    plots: Sequence[str] = ()


#: The results of one data set, by experiment.
Column = dict[str, CellResult]


@dataclass(frozen=True)
class StudyReport:
    """Experiments × data sets."""

    name: str
    results: Sequence[CellResult]
    layout: Layout
    failures: Sequence[str] = ()

    @property
    def metrics(self) -> Sequence[str]:
        return self.layout.metrics

    @cached_property
    def experiments(self) -> list[str]:
        return list(dict.fromkeys(result.experiment for result in self.results))

    @cached_property
    def columns(self) -> dict[str, Column]:
        """The results by data set. Their runs bear the row's name, and references are marked."""
        by_data: dict[str, list[CellResult]] = {}
        for result in self.results:
            by_data.setdefault(result.data, []).append(result)
        columns: dict[str, Column] = {}
        for data, results in by_data.items():
            groups = with_references([self._named_by_row(result) for result in results])
            columns[data] = {}
            for result, group in zip(results, groups, strict=True):
                columns[data][result.experiment] = result._replace(group=group)
        return columns

    @cached_property
    def references(self) -> dict[str, str]:
        """Why each reference row is one."""
        reasons: dict[str, str] = {}
        for column in self.columns.values():
            for name, result in column.items():
                if result.group.reference:
                    reasons.setdefault(name, result.group.reference)
        return reasons

    def table(self) -> Table:
        """Return the main table, which has a column for each data set and metric."""
        shown = self.columns | self._averages()
        titles, labels, columns = [], [], []
        for data, results in shown.items():
            for metric in self.metrics:
                titles.append(_title(data, results))
                labels.append(printable(label_of(metric)))
                columns.append(self._entries(results, metric))
            if self.layout.against:
                titles.append(_title(data, results))
                labels.append("difference")
                columns.append(self._differences(results))
        rows = []
        for name in self.experiments:
            entries = [column.get(name, number(None)) for column in columns]
            rows.append(TableRow(printable(name), entries, reference=name in self.references))
        if self.layout.ranked:
            rows.sort(key=self._rank)

        legend = "Accuracy in percent; mean ± standard deviation over the seeds"
        notes = [f"{legend}; the best in bold." if self.layout.bold else f"{legend}."]
        notes += map(printable, reference_notes(self.references))
        published_rows = dict.fromkeys(
            (source, name) for source, name, data in self.layout.published if data in self.columns
        )
        if published_rows:
            rows += [self._published_row(source, name, shown) for source, name in published_rows]
            cited = "; ".join(dict.fromkeys(printable(source) for source, _ in published_rows))
            notes.append(f"† Published, and not measured here: {cited}.")
        if self.layout.against:
            notes.append(printable(difference_note(self.layout.against, self.metrics[0])))
        notes += map(printable, self.layout.notes)
        notes += self._budget_notes()

        if len(labels) == len(shown) and "" not in shown:
            notes[0] = f"The columns show: {labels[0]}. {notes[0]}"
            return Table(["experiment", *titles], rows, notes=notes)
        return Table(["experiment", *labels], rows, titles if any(titles) else (), notes)

    def warnings(self) -> list[str]:
        """Name empty columns and plots, and what speaks against comparing the rows of a column."""
        warnings = missing_metrics([result.group for result in self.results], self.metrics)
        drawn = {name for name, _ in self._plots}
        for name in self.layout.plots:
            if name not in drawn:
                warnings.append(f"No run has anything for the plot '{printable(name)}'.")
        for data, column in self.columns.items():
            prefix = f"On {printable(data)}: " if data else ""
            groups = list(_measured(column).values())
            warnings += [prefix + warning for warning in warnings_about(groups)]
        return warnings

    def files(self, file_name: Callable[[str], str]) -> dict[str, str | bytes]:
        """Return each file's content by its name. `file_name` makes a data set's name fit."""
        plot_files: dict[str, bytes] = {}
        curves_by_title = {}
        for data, column in self.columns.items():
            figure = self._curves(column)
            stem = file_name(f"curves-{data}") if data else "curves"
            plot_files[f"{stem}.pdf"] = pdf(figure)
            plot_files[f"{stem}.png"] = curves_by_title[_title(data, column)] = png(figure)
        plots_by_title = {}
        for (name, data), figure in self._plots.items():
            stem = file_name(f"plot-{name}-{data}" if data else f"plot-{name}")
            title = printable(f"{name} on {data}" if data else name)
            plot_files[f"{stem}.pdf"] = pdf(figure)
            plot_files[f"{stem}.png"] = plots_by_title[title] = png(figure)
        table = self.table()
        warnings = [*self.failures, *self.warnings()]
        page = render(
            "study.html",
            title=self.name,
            warnings=warnings,
            table=table,
            curves=curves_by_title,
            plots=plots_by_title,
            search=self._search_table(),
            details=self._details_table(),
        )
        return {
            "table.csv": self._csv(),
            "table.tex": as_latex(table, warnings),
            "table.md": as_markdown(table, warnings),
            "index.html": page,
            **plot_files,
        }

    def _named_by_row(self, result: CellResult) -> Group:
        runs = [replace(run, experiment=result.experiment) for run in result.group.runs]
        is_reference = result.experiment in self.layout.references
        return Group(runs, reference="is set apart by the study" if is_reference else "")

    def _averages(self) -> dict[str, Column]:
        """Return the columns that average others. A row needs runs in all of those."""
        averages = {}
        for title, names in self.layout.averages.items():
            column = {}
            for row in self.experiments:
                cells = [self.columns.get(data, {}).get(row) for data in names]
                results = [cell for cell in cells if cell and cell.group.runs]
                if len(results) == len(names):
                    column[row] = results[0]._replace(group=_average(results, self.metrics))
            if column:
                averages[title] = column
        return averages

    def _rank(self, row: TableRow) -> tuple[bool, float]:
        value = row.entries[0].value
        return value is None, -direction_of(self.metrics[0]) * (value or 0)

    def _published_row(self, source: str, name: str, shown: Mapping[str, Column]) -> TableRow:
        entries: list[TableEntry] = []
        for data in shown:
            values = self.layout.published.get((source, name, data), [None] * len(self.metrics))
            entries += map(number, values)
            if self.layout.against:
                entries.append(number(None))
        return TableRow(printable(name), entries, published=True)

    def _entries(self, column: Column, metric: str) -> dict[str, TableEntry]:
        """Return each experiment's entry. A reference, or one on other images, cannot be best."""
        entries, comparable = {}, {}
        for name, result in column.items():
            group = result.group
            entry = group.entry(metric) if group.runs else TableEntry("failed")
            text = entry.text
            if 0 < len(group.runs) < result.seeds:
                text += f" ({len(group.runs)} of {result.seeds})"
            if group.validates and not _validates(column):
                text += " (validation)"
            elif entry.value is not None and name not in self.references:
                comparable[name] = round(entry.value, 2)
            entries[name] = entry._replace(text=text)
        if self.layout.bold and len(comparable) > 1 and direction_of(metric):
            for name, value in comparable.items():
                is_beaten = any(is_better(metric, other, value) for other in comparable.values())
                entries[name] = entries[name]._replace(best=not is_beaten)
        return entries

    def _baseline(self, column: Column) -> Group:
        against = self.layout.against
        return column[against].group if against in column else Group([])

    def _differences(self, column: Column) -> dict[str, TableEntry]:
        baseline, metric = self._baseline(column), self.metrics[0]
        return {
            name: difference_entry(result.group, baseline, metric)
            for name, result in column.items()
        }

    def _budget_notes(self) -> list[str]:
        """State each difference in the budgets once, with the data sets on which it holds."""
        places: dict[str, list[str]] = {}
        for data, column in self.columns.items():
            groups = _measured(column)
            trials = {group.label: len(column[name].trials) for name, group in groups.items()}
            for note in budget_notes(list(groups.values()), trials):
                places.setdefault(note, []).append(printable(data))
        notes = []
        for note, names in places.items():
            everywhere = len(names) == len(self.columns)
            notes.append(note if everywhere else f"On {', '.join(names)}: {note}")
        return notes

    @cached_property
    def _plots(self) -> dict[tuple[str, str], "Figure"]:
        """The plots that the study asks for, and one for each cost that it shows, by data set."""
        costs = [metric for metric in self.metrics[1:] if metric in COSTS]
        figures = {}
        for data, column in self.columns.items():
            rows = {printable(name): group for name, group in _measured(column).items()}
            for name in dict.fromkeys([*self.layout.plots, *costs]):
                figure = plot_of(name, rows, self.metrics)
                if figure is not None:
                    figures[name, data] = figure
        return figures

    def _curves(self, column: Column) -> "Figure":
        pooled = self.metrics[0] in _POOLED
        all_validate = _validates(column)
        curves = []
        for name, result in column.items():
            label = printable(name)
            if result.group.validates and not all_validate:
                label += " (validation)"
            curves.append(result.group.curve(label, pooled))
        quantity = "accuracy" if pooled else "average accuracy"
        if all_validate:
            quantity += " on validation images"
        across = curve_axis(result.group for result in column.values())
        return lines(curves, across, f"{quantity} (%)", list(map(printable, self.experiments)))

    def _csv(self) -> str:
        searched_keys: dict[str, str] = {}
        for result in self.results:
            searched_keys |= result.chosen
        metrics = list(dict.fromkeys([*self.metrics, *LABELS, *COSTS]))
        header = ["experiment", "data", "seeds", "evaluation_split"]
        header += [*searched_keys, *csv_header(metrics), "reference"]
        if self.layout.against:
            header += [f"difference_{name}" for name in Difference._fields]
        rows: list[Sequence[object]] = [header]
        for result in self.results:
            column = self.columns[result.data]
            group = column[result.experiment].group
            row: list[object] = [result.experiment, result.data, len(group.runs)]
            row.append(group.runs[0].split if group.runs else None)
            row += [result.chosen.get(key) for key in searched_keys]
            row += [*group.csv_values(metrics), group.reference]
            if self.layout.against:
                difference = paired_difference(group, self._baseline(column), self.metrics[0])
                row += difference or [None] * len(Difference._fields)
            rows.append(row)
        return as_csv(rows)

    def _search_table(self) -> Table | None:
        rows = []
        for result in self.results:
            for setting, score in result.trials:
                words = ", ".join(f"{key} = {value}" for key, value in setting.items())
                is_chosen = setting == result.winner
                score_entry = number(score)._replace(best=is_chosen)
                rows.append(TableRow(result.label, [TableEntry(printable(words)), score_entry]))
        header = ["experiment", "setting", f"{label_of(self.metrics[0])} on validation images"]
        return Table(header, rows, notes=["The chosen setting is in bold."]) if rows else None

    def _details_table(self) -> Table:
        metrics = [metric for metric in (*LABELS, *USUAL_COSTS) if metric != "pooled_accuracy"]
        rows = []
        for result in self.results:
            group = result.group
            label = f"{result.label} (validation)" if group.validates else result.label
            rows.append(TableRow(label, [count(len(group.runs)), *map(group.entry, metrics)]))
        return Table(["experiment", "seeds", *map(label_of, metrics)], rows)


def _measured(column: Column) -> dict[str, Group]:
    return {name: result.group for name, result in column.items() if result.group.runs}


def _validates(column: Column) -> bool:
    """Tell whether a whole column is scored on validation images."""
    groups = _measured(column).values()
    return bool(groups) and all(group.validates for group in groups)


def _title(data: str, column: Column) -> str:
    title = f"{data} (validation)" if _validates(column) else data
    return printable(title.strip())


def _average(results: Sequence[CellResult], metrics: Sequence[str]) -> Group:
    """Return a run for each seed that all the cells have, with its metrics' means over them."""
    by_pair = [{(run.seed, run.replicate): run for run in cell.group.runs} for cell in results]
    averaged = []
    for pair, first in by_pair[0].items():
        if not all(pair in runs for runs in by_pair):
            continue
        means = {
            metric: mean_and_std([runs[pair].metric(metric) for runs in by_pair]).mean
            for metric in metrics
        }
        averaged.append(replace(first, metrics=means))
    return Group(averaged)
