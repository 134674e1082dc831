"""Pictures of masks on tokens and weights."""

from collections.abc import Mapping, Sequence

import numpy as np

from cl_lightning.plots.canvas import MAX_LABELLED, new_figure, png, with_legend

_TITLES = {"tokens": "tokens", "ffn": "FFN weights"}


def blacked_out(image: np.ndarray | None, grid: np.ndarray, patch: int) -> np.ndarray:
    """Black out the dropped patches of an image [3, S, S], or of plain grey. Return [S, S, 3]."""
    kept = grid.repeat(patch, axis=0).repeat(patch, axis=1)
    if image is None:
        image = np.full((3, *kept.shape), 0.7)
    side = min(len(kept), image.shape[1])
    return np.moveaxis(image[:, :side, :side] * kept[:side, :side], 0, 2).clip(0, 1)


def token_masks_png(
    rows: Mapping[str, tuple[np.ndarray | None, np.ndarray]], blocks: Sequence[int], patch: int
) -> bytes:
    """Draw a row for each of the latest tasks, from its image and masks [blocks, side, side]."""
    shown = list(rows.items())[-MAX_LABELLED:]
    figure = new_figure(0.5 + 1.1 * len(blocks), 0.4 + 1.1 * len(shown))
    cells = figure.subplots(len(shown), len(blocks), squeeze=False)
    for row, (name, (image, grids)) in zip(cells, shown, strict=True):
        row[0].set_ylabel(name[:14], parse_math=False)
        for axes, grid in zip(row, grids, strict=True):
            axes.imshow(blacked_out(image, grid, patch), interpolation="nearest")
            axes.set(xticks=[], yticks=[])
    for axes, block in zip(cells[0], blocks, strict=True):
        axes.set_title(f"block {block}", size=9)
    return png(figure)


def kept_share_png(shares: Mapping[str, Mapping[str, list[float]]], blocks: Sequence[int]) -> bytes:
    """Plot the open gates by block, with a panel for each kind and a line for each task."""
    names = list(shares)[-MAX_LABELLED:]
    kinds = list(shares[names[0]])
    figure = new_figure(1.5 + 4 * len(kinds), 4)
    for axes, kind in zip(figure.subplots(1, len(kinds), squeeze=False)[0], kinds, strict=True):
        lines = [axes.plot(blocks, 100 * np.array(shares[name][kind]), "o-")[0] for name in names]
        axes.set(title=_TITLES[kind], xlabel="block", ylabel="kept (%)", xticks=blocks)
    return png(with_legend(figure.axes[0], lines, [name[:24] for name in names]))
