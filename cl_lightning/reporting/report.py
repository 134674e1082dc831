"""The files of `cl-lightning report`."""

from collections.abc import Sequence

from cl_lightning.plots.canvas import pdf, png
from cl_lightning.plots.comparison import against, curves
from cl_lightning.reporting.groups import Group
from cl_lightning.reporting.page import render
from cl_lightning.reporting.runs import COSTS, label_of
from cl_lightning.reporting.tables import Entry, Row, Table, as_csv, as_latex, as_markdown

_SHOWN = ("final_average_accuracy", "cumulative_average_accuracy", "forgetting")


def report_table(groups: Sequence[Group]) -> Table:
    rows = [
        Row(x.label, [Entry(str(len(x.runs)), len(x.runs)), *map(x.entry, (*_SHOWN, *COSTS))])
        for x in groups
    ]
    return Table(["experiment", "seeds", *map(label_of, (*_SHOWN, *COSTS))], rows)


def report_files(groups: Sequence[Group], warnings: Sequence[str]) -> dict[str, str | bytes]:
    table, measured = report_table(groups), [group for group in groups if group.runs[0].matrix]
    finished = [group for group in groups if group.finished]
    figure = curves([(x.label, x.curve()) for x in measured], "average accuracy (%)")
    picture = png(figure)
    page = render(
        "report.html",
        title="cl-lightning report",
        warnings=warnings,
        table=table,
        measured=measured,
        curves=measured and picture,
        costs=finished and {x.replace("_", " "): _against(finished, x) for x in COSTS},
    )
    return {
        "report.md": as_markdown(table, warnings),
        "report.tex": as_latex(table, warnings),
        "report.csv": _csv(groups),
        "report.html": page,
        "report-curves.pdf": pdf(figure),
        "report-curves.png": picture,
    }


def _csv(groups: Sequence[Group]) -> str:
    names = (*_SHOWN, *COSTS, "last_accuracy", "average_incremental_accuracy")
    figures = [f"{name}_{part}" for name in names for part in ("mean", "std")]
    rows: list[Sequence[object]] = [
        ["experiment", "finished", "seeds", *figures, "evaluation_split", "variant"]
    ]
    for group in groups:
        first, numbers = group.runs[0], [x for name in names for x in group.figure(name)]
        state = str(group.finished).lower(), len(group.runs)
        rows.append([first.experiment, *state, *numbers, first.split, group.variant])
    return as_csv(rows)


def _against(groups: Sequence[Group], cost: str) -> bytes:
    points = [(x.label, x.figure(cost)[0], *x.figure("final_average_accuracy")) for x in groups]
    return png(
        against(
            [(label, x, y, spread) for label, x, y, spread in points if x], cost.replace("_", " ")
        )
    )
