"""What all plots share."""

import io
import math
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: Beyond this many tasks, cells are too small for their numbers and names.
MAX_LABELLED = 20


def new_figure(width: float, height: float) -> "Figure":
    """Start a plot of this size in inches."""
    from matplotlib.figure import Figure  # Slow to import, and needed on rank 0 only.

    return Figure(figsize=(width, height), layout="constrained")


def table_figure(rows: Sequence[str], columns: Sequence[str]) -> tuple["Figure", "Axes"]:
    """Start a plot of a table with named rows and columns."""
    width = 4 + 0.35 * min(len(columns), MAX_LABELLED)
    height = 3 + 0.35 * min(len(rows), MAX_LABELLED)
    figure = new_figure(width, height)
    axes = figure.subplots()
    axes.set_xticks(*_ticks(columns), parse_math=False, rotation=45, ha="right")
    axes.set_yticks(*_ticks(rows), parse_math=False)
    return figure, axes


def _ticks(names: Sequence[str]) -> tuple[range, list[str]]:
    ticks = range(0, len(names), math.ceil(len(names) / MAX_LABELLED))
    return ticks, [names[tick][:24] for tick in ticks]


def png(figure: "Figure") -> bytes:
    return _saved(figure, format="png", dpi=120)


def pdf(figure: "Figure") -> bytes:
    """Return a plot for a paper. Publishers refuse the Type 3 fonts that are the default."""
    from matplotlib import rc_context

    with rc_context({"pdf.fonttype": 42}):
        return _saved(figure, format="pdf", metadata={"CreationDate": None})


def _saved(figure: "Figure", **options: Any) -> bytes:
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(picture, **options)
    return picture.getvalue()


def plain_axes() -> "Axes":
    """Start a plot with a light grid."""
    axes = new_figure(6, 3.8).subplots()
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def with_legend(axes: Any, handles: Sequence[Any], labels: Sequence[str]) -> "Figure":
    if not handles:
        return axes.figure
    # Given to `legend`, a name with an underscore in front would vanish, and $…$ would be maths.
    longest = max(map(len, labels))
    columns = 3 if longest <= 20 else 2 if longest <= 34 else 1
    axes.figure.set_figheight(axes.figure.get_figheight() + 0.2 * math.ceil(len(labels) / columns))
    options = {"loc": "outside lower center", "ncols": columns, "frameon": False, "fontsize": 9}
    legend = axes.figure.legend(handles, ["x"] * len(handles), **options)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label[:72], parse_math=False)
    return axes.figure
