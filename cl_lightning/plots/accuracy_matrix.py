"""The accuracy matrix as a picture."""

import io
import warnings
from collections.abc import Sequence

import numpy as np

#: Beyond this many tasks, cells are too small for their numbers.
_MAX_LABELLED = 20


def accuracy_matrix_png(matrix: Sequence[Sequence[float | None]], names: Sequence[str]) -> bytes:
    """Draw a square matrix of percentages, with a row and a column for each of `names`."""
    from matplotlib.figure import Figure  # Slow to import, and needed on rank 0 only.

    values = np.array(matrix, dtype=float)
    side = 3 + 0.35 * min(len(names), _MAX_LABELLED)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(values, vmin=0, vmax=100), label="accuracy (%)", shrink=0.8)
    ticks = range(0, len(names), -(-len(names) // _MAX_LABELLED))
    labels = [names[tick][:24] for tick in ticks]
    axes.set_xticks(ticks, labels, parse_math=False, rotation=45, ha="right")
    axes.set_yticks(ticks, labels, parse_math=False)
    axes.set(xlabel="evaluation set", ylabel="after task")
    if len(names) <= _MAX_LABELLED:
        for row, column in zip(*np.nonzero(~np.isnan(values)), strict=True):
            value = values[row, column]
            colour = "black" if value > 60 else "white"
            axes.text(column, row, f"{value:.0f}", ha="center", va="center", color=colour)
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(picture, format="png", dpi=100)
    return picture.getvalue()
