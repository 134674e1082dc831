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


def curves(
    lines: Sequence[tuple[str, Sequence[MeanAndStd]]], quantity: str, order: Sequence[str] = ()
) -> "Figure":
    """Draw each experiment's mean after each task, in a band of one standard deviation.

    Those that `order` lists take their colours by it, which so agree between plots.
    """
    from matplotlib.ticker import MaxNLocator

    axes = plain_axes()
    handles = []
    for index, (label, points) in enumerate(lines):
        style = _style(order.index(label) if label in order else index)
        known = {task: point for task, point in enumerate(points, 1) if point.mean is not None}
        tasks = list(known)
        means = np.array([point.mean for point in known.values()])
        stds = np.array([point.std or 0 for point in known.values()])
        handles += axes.plot(tasks, means, ms=4 if len(tasks) <= 30 else 0, **style)
        axes.fill_between(tasks, means - stds, means + stds, color=style["color"], alpha=0.15, lw=0)
    axes.set(xlabel="after task", ylabel=quantity)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return with_legend(axes, handles, [label for label, _ in lines])


def accuracy_against_cost(
    points: Sequence[tuple[str, float, MeanAndStd]], cost_name: str
) -> "Figure":
    """Draw (label, cost, accuracy), with the cost on a logarithmic axis."""
    axes = plain_axes()
    handles = []
    for index, (_, cost, accuracy) in enumerate(points):
        mean = math.nan if accuracy.mean is None else accuracy.mean
        handles.append(axes.errorbar(cost, mean, accuracy.std, ls="", ms=7, **_style(index)))
    axes.set(xlabel=cost_name, ylabel="final average accuracy (%)")
    if any(accuracy.mean is not None for _, _, accuracy in points):
        axes.set_xscale("log")
    return with_legend(axes, handles, [label for label, _, _ in points])


def _style(index: int) -> dict[str, Any]:
    return {"color": f"C{index % 10}", "marker": _MARKERS[index % len(_MARKERS)]}
