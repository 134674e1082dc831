"""Pictures that compare experiments."""

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

from cl_lightning.plots.canvas import new_figure, png_with_legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = "osD^vP"


def curves_png(curves: Sequence[tuple[str, Sequence[float | None]]]) -> bytes:
    """Draw each experiment's average accuracy after each task."""
    from matplotlib.ticker import MaxNLocator

    axes, handles = _axes(len(curves)), []
    for (_, values), marker in zip(curves, cycle(_MARKERS)):
        tasks = [task + 1 for task, value in enumerate(values) if value is not None]
        handles += axes.plot(tasks, [x for x in values if x is not None], marker=marker, ms=4)
    axes.set(xlabel="after task", ylabel="average accuracy (%)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return png_with_legend(axes.figure, handles, [label for label, _ in curves])


def against_png(
    points: Sequence[tuple[str, float, float | None, float | None]], cost: str
) -> bytes:
    """Draw (label, cost, accuracy, its spread), with the cost on a logarithmic axis."""
    axes = _axes(len(points))
    handles = [
        axes.errorbar(x, float("nan") if y is None else y, spread, fmt=marker, ms=7)
        for (_, x, y, spread), marker in zip(points, cycle(_MARKERS))
    ]
    axes.set(xlabel=cost, ylabel="final average accuracy (%)")
    if any(y is not None for _, _, y, _ in points):
        axes.set_xscale("log")
    return png_with_legend(axes.figure, handles, [label for label, *_ in points])


def _axes(entries: int) -> "Axes":
    axes = new_figure(10, max(4.5, 0.5 + 0.23 * entries)).subplots()
    axes.grid(alpha=0.3)
    return axes
