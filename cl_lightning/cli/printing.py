"""Results on stdout, as plain text that no terminal width cuts short."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from rich.cells import cell_len

from cl_lightning.core.task import DETAILED_TASKS
from cl_lightning.core.text import printable

_FIGURES = (
    "final_average_accuracy",
    "cumulative_average_accuracy",
    "pooled_accuracy",
    "average_incremental_accuracy",
    "forgetting",
    "backward_transfer",
)


def print_results(results: Mapping[str, Any]) -> None:
    """Print the accuracy matrix and the figures derived from it."""
    names = results["evaluation_sets"]
    rows = zip(results["tasks"], results["accuracy_matrix"], strict=True)
    print(f"Accuracy (%) on the {results['evaluation_split']} images")
    if len(names) <= DETAILED_TASKS:
        _print_table([["after", *names], *([name, *map(_number, row)] for name, row in rows)])
    else:  # No screen holds the matrix, which results.json has.
        columns = zip(names, zip(*results["accuracy_matrix"], strict=True), strict=True)
        ends = [(name, next((y for y in x if y is not None), None), x[-1]) for name, x in columns]
        _print_table([["set", "first", "last"], *([x, _number(y), _number(z)] for x, y, z in ends)])
    _print_figures(results)
    if extension := results.get("extension"):
        print("\nAccuracy (%) before and after this extension")
        lines = [
            [name.replace("_", " "), str(x["images"]), _number(x["before"]), _number(x["after"])]
            for name, x in extension.items()
        ]
        _print_table([["", "images", "before", "after"], *lines])


def print_test_results(results: Mapping[str, Any]) -> None:
    """Print the accuracy on each evaluation set, and the averages."""
    rows = zip(
        *(results[x] for x in ("evaluation_sets", "evaluation_sizes", "accuracies")), strict=True
    )
    header = ["set", f"{results['evaluation_split']} images", "accuracy (%)"]
    _print_table([header, *([name, str(size), _number(value)] for name, size, value in rows)])
    _print_figures(results)


def print_benchmark(figures: Mapping[str, Any]) -> None:
    """Print each contender's times and memory, and the speed-ups."""
    library = ", oneDNN" if figures["onednn"] else ""
    narrow = f"; fast is in {x}" if (x := figures["frozen_precision"]) else ""
    print(f"{figures['device']}, {figures['threads']} thread(s){library}{narrow}")
    rows = [["", "median (s)", "least", "most", "peak (GB)", "of matmul rate"]]
    for part in ("step", "run", "forward", "study", "flagship"):
        for name, own in figures.get(part, {}).items():
            times = [f"{pick(own['seconds']):.3f}" for pick in (median, min, max)]
            share = f"{own['matmul_share']:.0%}" if "matmul_share" in own else "-"
            rows.append([f"{part}, {name}", *times, _number(own["peak_bytes"] / 1e9), share])
    _print_table(rows)
    print()
    for name, own in figures.get("flagship", {}).items():
        print(f"flagship, {name}: {own['images_per_second']:,.0f} images a second")
    _print_table([[name, _number(ratio)] for name, ratio in figures["speedup"].items()])


def _print_figures(results: Mapping[str, Any]) -> None:
    heads = {"own head": results, **results["readouts"]}
    rows = [[x, *(_number(y[x]) for y in heads.values())] for x in _FIGURES if x in results]
    print()
    _print_table([["", *heads], *rows] if len(heads) > 1 else rows)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        rest = (gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))
        print("  ".join([row[0] + gaps[0], *rest]))
