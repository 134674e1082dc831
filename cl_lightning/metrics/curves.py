"""The accuracy after each task, from a stored accuracy matrix."""

from collections.abc import Container, Sequence
from statistics import fmean


def accuracy_curve(
    matrix: Sequence[Sequence[float | None]], weights: Sequence[int], empty: Container[int] = ()
) -> list[float | None]:
    """Average each row over the evaluation sets begun so far. None if one of them is unmeasured.

    The sets at the positions `empty` have no image, and are left out.
    """
    if len(weights) == len(matrix):
        first_rows = list(range(len(matrix)))
    else:  # Tasks share sets, so a set begins where it is first measured.
        first_rows = [_first_measured(column) for column in zip(*matrix, strict=True)]
    curve: list[float | None] = []
    for task, row in enumerate(matrix):
        begun = [index for index, first_row in enumerate(first_rows) if first_row <= task]
        begun = [index for index in begun if index not in empty]
        values = [value for value in (row[index] for index in begun) if value is not None]
        row_weights = [weights[index] for index in begun]
        is_whole = len(values) == len(begun) and any(row_weights)
        curve.append(fmean(values, row_weights) if is_whole else None)
    return curve


def _first_measured(column: Sequence[float | None]) -> int:
    return next((row for row, value in enumerate(column) if value is not None), 0)
