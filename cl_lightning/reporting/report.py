"""The files of `cl-lightning report`."""

from collections.abc import Sequence

from cl_lightning.core.errors import check_choice
from cl_lightning.core.text import printable
from cl_lightning.plots.canvas import pdf, png
from cl_lightning.plots.comparison import lines
from cl_lightning.reporting.budgets import budget_notes
from cl_lightning.reporting.columns import COSTS, OPERATIONS, STREAM_METRICS, USUAL_COSTS, label_of
from cl_lightning.reporting.groups import Group, csv_header, curve_axis
from cl_lightning.reporting.page import render
from cl_lightning.reporting.paired import difference_entry, difference_note
from cl_lightning.reporting.references import reference_notes
from cl_lightning.reporting.study_plots import against_cost
from cl_lightning.reporting.tables import Table, TableRow, as_csv, as_latex, as_markdown, count

METRICS = ("final_average_accuracy", "cumulative_average_accuracy", "forgetting", *USUAL_COSTS)
_CSV_METRICS = (*METRICS, "last_accuracy", "average_incremental_accuracy")


def default_metrics(groups: Sequence[Group]) -> list[str]:
    """Return the usual columns, and those of the kinds of stream that are among the runs."""
    metrics = list(METRICS)
    for name in STREAM_METRICS:
        if any(group.mean_and_std(name).mean is not None for group in groups):
            metrics.insert(-len(USUAL_COSTS), name)
    return metrics


def report_table(groups: Sequence[Group], metrics: Sequence[str], against: str | None) -> Table:
    """Return a row for each group. `against` names the one from which differences are taken."""
    header = ["experiment", "seeds", *map(printable, map(label_of, metrics))]
    notes = reference_notes({group.label: group.reference for group in groups if group.reference})
    baseline = None
    if against is not None:
        finished = {group.label: group for group in groups if group.finished}
        check_choice("--against", against, finished)
        baseline = finished[against]
        header.append("difference")
        notes.append(difference_note(against, metrics[0]))
    rows = []
    for group in groups:
        entries = [count(len(group.runs)), *map(group.entry, metrics)]
        if baseline is not None:
            entries.append(difference_entry(group, baseline, metrics[0]))
        rows.append(TableRow(group.label, entries, reference=bool(group.reference)))
    notes += budget_notes([group for group in groups if group.finished])
    return Table(header, rows, notes=notes)


def report_files(
    groups: Sequence[Group], table: Table, metrics: Sequence[str], warnings: Sequence[str]
) -> dict[str, str | bytes]:
    measured = [group for group in groups if group.runs[0].matrix]
    curves = [group.curve(group.label) for group in measured]
    figure = lines(curves, curve_axis(measured), "average accuracy (%)")
    curves_png = png(figure)
    page = render(
        "report.html",
        title="cl-lightning report",
        warnings=warnings,
        table=table,
        measured=measured,
        curves=curves_png if measured else None,
        costs=_cost_plots([group for group in groups if group.finished], metrics),
    )
    return {
        "report.md": as_markdown(table, warnings),
        "report.tex": as_latex(table, warnings),
        "report.csv": _csv(groups, metrics),
        "report.html": page,
        "report-curves.pdf": pdf(figure),
        "report-curves.png": curves_png,
    }


def _csv(groups: Sequence[Group], metrics: Sequence[str]) -> str:
    further = [name for name in dict.fromkeys([*metrics, *COSTS]) if name not in _CSV_METRICS]
    header = ["experiment", "finished", "seeds", *csv_header(_CSV_METRICS)]
    header += ["evaluation_split", "variant", "reference", *csv_header(further)]
    rows: list[Sequence[object]] = [header]
    for group in groups:
        run = group.runs[0]
        row: list[object] = [run.experiment, str(group.finished).lower(), len(group.runs)]
        row += group.csv_values(_CSV_METRICS)
        row += [run.split, group.variant, group.reference, *group.csv_values(further)]
        rows.append(row)
    return as_csv(rows)


def _cost_plots(groups: Sequence[Group], metrics: Sequence[str]) -> dict[str, bytes]:
    """Return a plot of the final accuracy against each cost that runs have, by its name."""
    rows = {group.label: group for group in groups}
    plots = {}
    for cost in COSTS:
        if cost in (*USUAL_COSTS, *OPERATIONS, *metrics):
            figure = against_cost(rows, cost, "final_average_accuracy")
            if figure is not None:
                plots[label_of(cost)] = png(figure)
    return plots
