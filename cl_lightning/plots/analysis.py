"""Plots that explain one run."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from cl_lightning.plots.canvas import MAX_LABELLED, plain_axes, table_figure, with_legend

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DARK, _LIGHT = "#1f5fa8", "#8db8e8"
#: A confusion matrix of more rows has neighbours merged, since no picture could show them.
_MAX_ROWS = 1000


def class_accuracies(values: Sequence[float | None], tasks: np.ndarray, split: str) -> "Figure":
    """Draw a bar for each class, in the shade of its task."""
    from matplotlib.ticker import MaxNLocator

    axes, heights = plain_axes(), np.array(values, dtype=float)
    for parity, colour in enumerate((_DARK, _LIGHT)):
        bars = np.where(tasks % 2 == parity, np.nan_to_num(heights), 0)
        axes.stairs(bars, np.arange(len(bars) + 1) + 0.5, fill=True, color=colour)
    axes.set(xlabel="class", ylabel=f"{split} accuracy (%)", ylim=(0, 100))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return with_legend(axes, [], [])


def confusion(true: np.ndarray, given: np.ndarray, names: Sequence[str], kind: str) -> "Figure":
    """Draw, for each true class or task, the percentage of its images that go to each."""
    merged = math.ceil(len(names) / _MAX_ROWS)
    names = names[::merged]
    counts = np.zeros((len(names), len(names)))
    np.add.at(counts, (true // merged, given // merged), 1)
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(min=1)
    return _shares(shares, names, names, f"true {kind}", f"predicted {kind}")


def usage(rows: Mapping[str, Sequence[float]]) -> "Figure":
    """Draw, for each evaluation set, the percentage of its images that use each prompt."""
    shares = np.array(list(rows.values()))
    prompts = [str(index + 1) for index in range(shares.shape[1])]
    return _shares(shares, list(rows), prompts, "evaluation set", "prompt")


def recency(images: np.ndarray, answers: np.ndarray) -> "Figure":
    """Draw each task's percentage of the images, and of the answers."""
    from matplotlib.ticker import MaxNLocator

    axes, tasks = plain_axes(), np.arange(1, len(images) + 1)
    bars = [
        axes.bar(tasks - 0.2, images, 0.4, color=_LIGHT),
        axes.bar(tasks + 0.2, answers, 0.4, color=_DARK),
    ]
    axes.set(xlabel="task", ylabel="share (%)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return with_legend(axes, bars, ["of the images", "of the answers"])


def reliability(confidence: np.ndarray, accuracy: np.ndarray, shares: np.ndarray) -> "Figure":
    axes = plain_axes()
    axes.plot([0, 100], [0, 100], color="grey", ls="--", lw=1)
    axes.scatter(100 * confidence, 100 * accuracy, 15 + 600 * shares, _DARK, clip_on=False)
    axes.set(xlabel="confidence (%)", ylabel="accuracy (%)", xlim=(0, 100), ylim=(0, 100))
    return with_legend(axes, [], [])


def _shares(
    shares: np.ndarray, rows: Sequence[str], columns: Sequence[str], down: str, across: str
) -> "Figure":
    from matplotlib.colors import PowerNorm

    figure, axes = table_figure(rows, columns)
    # By the square root, so that rare confusions still show.
    image = axes.imshow(
        shares, "Blues", PowerNorm(0.5, 0, 100), aspect="auto", interpolation="nearest"
    )
    figure.colorbar(image, label="share of the row (%)", shrink=0.8)
    axes.set(xlabel=across, ylabel=down)
    if max(shares.shape) <= MAX_LABELLED:
        for row, column in zip(*np.nonzero(shares >= 0.5), strict=True):
            value = shares[row, column]
            colour = "white" if value > 40 else "black"
            axes.text(column, row, f"{value:.0f}", ha="center", va="center", color=colour)
    return figure
