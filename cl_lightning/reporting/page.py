"""The report as one web page, with its pictures inside and no script."""

import base64
from collections.abc import Sequence
from itertools import zip_longest

from jinja2 import Environment, PackageLoader

from cl_lightning.metrics.accuracy import mean
from cl_lightning.plots.comparison import against_png, curves_png
from cl_lightning.reporting.groups import Group
from cl_lightning.reporting.tables import HEADER, table_rows

_COSTS = {"minutes": "minutes", "stored_parameters": "stored parameters"}


def as_page(groups: Sequence[Group], warnings: Sequence[str]) -> str:
    measured = [group for group in groups if group.runs[0].matrix]
    finished = [group for group in groups if group.finished]
    loader = PackageLoader("cl_lightning", "reporting")
    pages = Environment(loader=loader, autoescape=True, trim_blocks=True)
    pages.filters["base64"] = lambda png: base64.b64encode(png).decode()
    return pages.get_template("page.html").render(
        warnings=warnings,
        header=HEADER,
        rows=table_rows(groups),
        measured=measured,
        curves=measured and curves_png([(x.label, _mean_curve(x)) for x in measured]),
        costs=finished and {axis: _against(finished, name, axis) for name, axis in _COSTS.items()},
    )


def _mean_curve(group: Group) -> list[float | None]:
    return [mean(list(values)) for values in zip_longest(*(run.curve() for run in group.runs))]


def _against(groups: Sequence[Group], cost: str, axis: str) -> bytes:
    points = [(x.label, x.figure(cost)[0], *x.figure("final_average_accuracy")) for x in groups]
    return against_png([(label, x, y, spread) for label, x, y, spread in points if x], axis)
