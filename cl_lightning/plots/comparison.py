"""Plots that compare experiments."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cl_lightning.plots.canvas import plain_axes, with_legend

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARKERS = "osD^vP<"


class MeanAndStd(NamedTuple):
    """A mean over seeds and its standard deviation, as far as they are known."""

    mean: float | None
    std: float | None


class Line(NamedTuple):
    """Means over seeds, each at a position on the horizontal axis.

    Attributes:
        is_level: Its only point is a mark for the others, and is drawn across the whole plot.
    """

    label: str
    positions: Sequence[float]
    points: Sequence[MeanAndStd]
    is_level: bool = False


def lines(drawn: Sequence[Line], across: str, quantity: str, order: Sequence[str] = ()) -> "Figure":
    """Draw each line in a band of one standard deviation.

    Those that `order` lists take their colours by it, which so agree between plots.
    """
    from matplotlib.ticker import MaxNLocator

    axes = plain_axes()
    handles = []
    for index, line in enumerate(drawn):
        style = _style(order.index(line.label) if line.label in order else index)
        known = [at for at, point in enumerate(line.points) if point.mean is not None]
        if line.is_level and known:
            handles.append(axes.axhline(line.points[0].mean or 0, color=style["color"], ls="--"))
            continue
        positions = [line.positions[at] for at in known]
        means = np.array([line.points[at].mean for at in known])
        stds = np.array([line.points[at].std or 0 for at in known])
        handles += axes.plot(positions, means, ms=4 if len(known) <= 30 else 0, **style)
        band = {"color": style["color"], "alpha": 0.15, "lw": 0}
        axes.fill_between(positions, means - stds, means + stds, **band)
    axes.set_xlabel(across, parse_math=False)
    axes.set_ylabel(quantity, parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return with_legend(axes, handles, [line.label for line in drawn])


def accuracy_against_cost(
    points: Sequence[tuple[str, float, MeanAndStd]], cost_name: str, quantity: str
) -> "Figure":
    """Draw (label, cost, accuracy), with the cost on a logarithmic axis."""
    from matplotlib.ticker import LogLocator, NullFormatter

    axes = plain_axes()
    handles = []
    for index, (_, cost, accuracy) in enumerate(points):
        mean = math.nan if accuracy.mean is None else accuracy.mean
        handles.append(axes.errorbar(cost, mean, accuracy.std, ls="", ms=7, **_style(index)))
    axes.set_xlabel(cost_name)
    axes.set_ylabel(quantity, parse_math=False)
    if any(accuracy.mean is not None for _, _, accuracy in points):
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    return with_legend(axes, handles, [label for label, _, _ in points])


def _style(index: int) -> dict[str, Any]:
    return {"color": f"C{index % 10}", "marker": _MARKERS[index % len(_MARKERS)]}
