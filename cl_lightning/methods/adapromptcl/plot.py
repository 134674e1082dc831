"""The distances between tasks, and their groups."""

from collections.abc import Sequence

import numpy as np

from cl_lightning.plots.canvas import MAX_LABELLED, png, table_figure


def task_groups_png(
    distances: Sequence[Sequence[float]], groups: Sequence[int], names: Sequence[str], radius: float
) -> bytes:
    """Draw the distances with the tasks sorted by group, and a frame around each group."""
    from matplotlib.patches import Rectangle

    order = np.argsort(groups, kind="stable")
    values, labels = np.array(distances)[order][:, order], [names[index] for index in order]
    top = max(values.max(), 2.5 * radius)
    figure, axes = table_figure(labels, labels)
    bar = figure.colorbar(axes.imshow(values, vmin=0, vmax=top), label="distance", shrink=0.8)
    bar.ax.axhline(2 * radius, color="red")
    axes.set_title(f"{len(set(groups))} group(s); two lone tasks merge below {2 * radius:.3g}")
    start = -0.5
    for size in np.bincount(groups):
        frame = Rectangle((start, start), size, size, fill=False, color="red", lw=2, clip_on=False)
        axes.add_patch(frame)
        start += size
    if len(names) <= MAX_LABELLED:
        for (row, column), value in np.ndenumerate(values):
            colour = "black" if value > 0.6 * top else "white"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour, size=7)
    return png(figure)
