"""Pictures that compare experiments."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cl_lightning.plots.canvas import plain_axes, with_legend

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARKERS = "osD^vP<"

#: A mean and its spread, as far as they are known.
Spread = tuple[float | None, float | None]


def curves(
    lines: Sequence[tuple[str, Sequence[Spread]]], quantity: str, order: Sequence[str] = ()
) -> "Figure":
    """Draw each experiment's mean after each task, in a band of one standard deviation.

    Those that `order` lists take their colours by it, which so agree between pictures.
    """
    from matplotlib.ticker import MaxNLocator

    axes, handles = plain_axes(), []
    for index, (label, values) in enumerate(lines):
        style = _style(order.index(label) if label in order else index)
        tasks = [task + 1 for task, (mean, _) in enumerate(values) if mean is not None]
        means, spreads = (np.array([values[x - 1][part] or 0 for x in tasks]) for part in (0, 1))
        handles += axes.plot(tasks, means, ms=4 if len(tasks) <= 30 else 0, **style)
        axes.fill_between(
            tasks, means - spreads, means + spreads, color=style["color"], alpha=0.15, lw=0
        )
    axes.set(xlabel="after task", ylabel=quantity)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return with_legend(axes, handles, [label for label, _ in lines])


def against(points: Sequence[tuple[str, float, float | None, float | None]], cost: str) -> "Figure":
    """Draw (label, cost, accuracy, its spread), with the cost on a logarithmic axis."""
    axes = plain_axes()
    handles = [
        axes.errorbar(x, float("nan") if y is None else y, spread, ls="", ms=7, **_style(index))
        for index, (_, x, y, spread) in enumerate(points)
    ]
    axes.set(xlabel=cost, ylabel="final average accuracy (%)")
    if any(y is not None for _, _, y, _ in points):
        axes.set_xscale("log")
    return with_legend(axes, handles, [label for label, *_ in points])


def _style(index: int) -> dict[str, Any]:
    return {"color": f"C{index % 10}", "marker": _MARKERS[index % len(_MARKERS)]}
