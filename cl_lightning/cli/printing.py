"""Results on stdout, as plain text that no terminal width cuts short."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from rich.cells import cell_len

from cl_lightning.core.task import DETAILED_TASKS
from cl_lightning.core.text import printable

_METRICS = (
    "final_average_accuracy",
    "cumulative_average_accuracy",
    "pooled_accuracy",
    "average_incremental_accuracy",
    "forgetting",
    "backward_transfer",
)


def print_results(results: Mapping[str, Any]) -> None:
    """Print the accuracy matrix and the metrics derived from it."""
    print(f"Accuracy (%) on the {results['evaluation_split']} images")
    if len(results["evaluation_sets"]) <= DETAILED_TASKS:
        _print_matrix(results)
    else:  # No screen holds the matrix, which results.json has.
        _print_first_and_last(results)
    _print_metrics(results)
    if results.get("extension"):
        print("\nAccuracy (%) before and after this extension")
        rows = [["", "images", "before", "after"]]
        for name, scores in results["extension"].items():
            before, after = _number(scores["before"]), _number(scores["after"])
            rows.append([name.replace("_", " "), str(scores["images"]), before, after])
        _print_table(rows)


def print_test_results(results: Mapping[str, Any]) -> None:
    """Print the accuracy on each evaluation set, and the averages."""
    rows = [["set", f"{results['evaluation_split']} images", "accuracy (%)"]]
    for name, size, accuracy in zip(
        results["evaluation_sets"], results["evaluation_sizes"], results["accuracies"], strict=True
    ):
        rows.append([name, str(size), _number(accuracy)])
    _print_table(rows)
    _print_metrics(results)


def print_benchmark(figures: Mapping[str, Any]) -> None:
    """Print each case's times and memory, and the speed-ups."""
    library = ", oneDNN" if figures["onednn"] else ""
    narrow = f"; fast is in {x}" if (x := figures["frozen_precision"]) else ""
    print(f"{figures['device']}, {figures['threads']} thread(s){library}{narrow}")
    rows = [["", "median (s)", "least", "most", "peak (GB)", "of matmul rate"]]
    for part in ("step", "run", "forward", "study", "flagship", "host"):
        for name, own in figures.get(part, {}).items():
            times = [f"{pick(own['seconds']):.3f}" for pick in (median, min, max)]
            share = f"{own['matmul_share']:.0%}" if "matmul_share" in own else "-"
            rows.append([f"{part}, {name}", *times, _number(own["peak_bytes"] / 1e9), share])
    _print_table(rows)
    print()
    for name, own in figures.get("flagship", {}).items():
        print(f"flagship, {name}: {own['images_per_second']:,.0f} images a second")
    for name, seconds in figures.get("loader", {}).items():
        print(f"loader, {name}: {1000 * seconds:.2f} ms of processor time for an image")
    for name, seconds in figures.get("flagship_run", {}).items():
        share = seconds / sum(figures["flagship_run"].values())
        print(f"a whole run, {name}: {seconds:.1f} s, {share:.0%}")
    _print_table([[name, _number(ratio)] for name, ratio in figures["speedup"].items()])


def _print_matrix(results: Mapping[str, Any]) -> None:
    rows = [["after", *results["evaluation_sets"]]]
    for task, accuracies in zip(results["tasks"], results["accuracy_matrix"], strict=True):
        rows.append([task, *map(_number, accuracies)])
    _print_table(rows)


def _print_first_and_last(results: Mapping[str, Any]) -> None:
    rows = [["set", "first", "last"]]
    for index, name in enumerate(results["evaluation_sets"]):
        column = [row[index] for row in results["accuracy_matrix"]]
        first = next((accuracy for accuracy in column if accuracy is not None), None)
        rows.append([name, _number(first), _number(column[-1])])
    _print_table(rows)


def _print_metrics(results: Mapping[str, Any]) -> None:
    heads = {"own head": results, **results["readouts"]}
    rows = [["", *heads]] if results["readouts"] else []
    for metric in _METRICS:
        if metric in results:
            values = [_number(head[metric]) for head in heads.values()]
            rows.append([metric, *values])
    print()
    _print_table(rows)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print the first column flush left, and the others flush right."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = []
        for index, cell in enumerate(row):
            padding = " " * (widths[index] - cell_len(cell))
            cells.append(cell + padding if index == 0 else padding + cell)
        print("  ".join(cells))
