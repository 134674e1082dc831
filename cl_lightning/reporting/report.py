"""The files of `cl-lightning report`."""

from collections.abc import Sequence

from cl_lightning.plots.canvas import pdf, png
from cl_lightning.plots.comparison import accuracy_against_cost, curves
from cl_lightning.reporting.groups import Group, csv_header
from cl_lightning.reporting.page import render
from cl_lightning.reporting.runs import COSTS, label_of
from cl_lightning.reporting.tables import Table, TableRow, as_csv, as_latex, as_markdown, count

_METRICS = ("final_average_accuracy", "cumulative_average_accuracy", "forgetting", *COSTS)
_CSV_METRICS = (*_METRICS, "last_accuracy", "average_incremental_accuracy")


def report_table(groups: Sequence[Group]) -> Table:
    rows = []
    for group in groups:
        entries = [group.entry(metric) for metric in _METRICS]
        rows.append(TableRow(group.label, [count(len(group.runs)), *entries]))
    return Table(["experiment", "seeds", *map(label_of, _METRICS)], rows)


def report_files(groups: Sequence[Group], warnings: Sequence[str]) -> dict[str, str | bytes]:
    table = report_table(groups)
    measured = [group for group in groups if group.runs[0].matrix]
    figure = curves([(group.label, group.curve()) for group in measured], "average accuracy (%)")
    curves_png = png(figure)
    page = render(
        "report.html",
        title="cl-lightning report",
        warnings=warnings,
        table=table,
        measured=measured,
        curves=curves_png if measured else None,
        costs=_cost_plots([group for group in groups if group.finished]),
    )
    return {
        "report.md": as_markdown(table, warnings),
        "report.tex": as_latex(table, warnings),
        "report.csv": _csv(groups),
        "report.html": page,
        "report-curves.pdf": pdf(figure),
        "report-curves.png": curves_png,
    }


def _csv(groups: Sequence[Group]) -> str:
    metric_names = csv_header(_CSV_METRICS)
    rows: list[Sequence[object]] = [
        ["experiment", "finished", "seeds", *metric_names, "evaluation_split", "variant"]
    ]
    for group in groups:
        run = group.runs[0]
        finished = str(group.finished).lower()
        values = group.csv_values(_CSV_METRICS)
        rows.append([run.experiment, finished, len(group.runs), *values, run.split, group.variant])
    return as_csv(rows)


def _cost_plots(groups: Sequence[Group]) -> dict[str, bytes]:
    """Return a plot of the final accuracy against each cost, by that cost's name."""
    if not groups:
        return {}
    plots = {}
    for metric in COSTS:
        points = []
        for group in groups:
            cost = group.mean_and_std(metric).mean
            if cost:
                points.append((group.label, cost, group.mean_and_std("final_average_accuracy")))
        name = metric.replace("_", " ")
        plots[name] = png(accuracy_against_cost(points, name))
    return plots
