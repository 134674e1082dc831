"""The accuracy matrix as a picture."""

from collections.abc import Sequence

import numpy as np

from cl_lightning.plots.canvas import MAX_LABELLED, png, table_figure


def accuracy_matrix_png(
    matrix: Sequence[Sequence[float | None]],
    tasks: Sequence[str],
    sets: Sequence[str],
    split: str = "test",
) -> bytes:
    """Draw percentages, with a row for each task and a column for each evaluation set."""
    values = np.array(matrix, dtype=float)
    figure, axes = table_figure(tasks, sets)
    image = axes.imshow(values, vmin=0, vmax=100, aspect="auto")
    figure.colorbar(image, label=f"{split} accuracy (%)", shrink=0.8)
    axes.set(xlabel="evaluation set", ylabel="after task")
    if len(tasks) <= MAX_LABELLED:
        for row, column in zip(*np.nonzero(~np.isnan(values)), strict=True):
            value = values[row, column]
            colour = "black" if value > 60 else "white"
            axes.text(column, row, f"{value:.0f}", ha="center", va="center", color=colour)
    return png(figure)
