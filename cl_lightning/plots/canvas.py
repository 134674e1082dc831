"""What all pictures share."""

import io
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: Beyond this many tasks, cells are too small for their numbers and names.
MAX_LABELLED = 20


def new_figure(width: float, height: float) -> "Figure":
    """Start a picture of this size in inches."""
    from matplotlib.figure import Figure  # Slow to import, and needed on rank 0 only.

    return Figure(figsize=(width, height), layout="constrained")


def table_figure(rows: Sequence[str], columns: Sequence[str]) -> tuple["Figure", "Axes"]:
    """Start a picture of a table with named rows and columns."""
    width, height = (3 + 0.35 * min(len(names), MAX_LABELLED) for names in (columns, rows))
    figure = new_figure(width + 1, height)
    axes = figure.subplots()
    axes.set_xticks(*_ticks(columns), parse_math=False, rotation=45, ha="right")
    axes.set_yticks(*_ticks(rows), parse_math=False)
    return figure, axes


def _ticks(names: Sequence[str]) -> tuple[range, list[str]]:
    ticks = range(0, len(names), -(-len(names) // MAX_LABELLED))
    return ticks, [names[tick][:24] for tick in ticks]


def png(figure: "Figure") -> bytes:
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(picture, format="png", dpi=100)
    return picture.getvalue()


def png_with_legend(figure: Any, handles: Sequence[Any], labels: Sequence[str]) -> bytes:
    # Given to `legend`, a name with an underscore in front would vanish, and $…$ would be maths.
    legend = figure.legend(handles, ["x"] * len(handles), loc="outside right upper")
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label[:48], parse_math=False)
    return png(figure)
