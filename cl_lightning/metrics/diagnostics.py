"""Means of the values that a method measures on each evaluation image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor


@dataclass
class DiagnosticSums:
    """One rank's sums. A rank that saw no image knows no names, so this is no `Metric`.

    Attributes:
        batches: For each name, the (evaluation set, sum, number of images) of each batch.
    """

    batches: dict[str, list[tuple[int, Tensor, int]]] = field(default_factory=dict)

    def update(self, set_index: int, values: Mapping[str, Tensor]) -> None:
        for name, value in values.items():
            total = value.cpu().double().sum(0)
            self.batches.setdefault(name, []).append((set_index, total, len(value)))


def diagnostic_means(ranks: Sequence[DiagnosticSums], set_names: Sequence[str]) -> dict[str, Any]:
    """Average values [N] over all images, and values [N, K] over each set, as {set: row}."""

    def mean(batches: Sequence[tuple[int, Tensor, int]]) -> Any:
        _, sums, counts = zip(*batches, strict=True)
        return (torch.stack(sums).sum(0) / sum(counts)).tolist()

    means = {}
    for name in dict.fromkeys(name for rank in ranks for name in rank.batches):
        batches = []
        for rank in ranks:
            batches += rank.batches.get(name, [])
        if batches[0][1].ndim == 0:
            means[name] = mean(batches)
        else:
            sets = groupby(sorted(batches, key=itemgetter(0)), itemgetter(0))
            means[name] = {set_names[index]: mean(list(of_set)) for index, of_set in sets}
    return means
