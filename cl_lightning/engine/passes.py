"""Passes over images without training: for boundary work, evaluation and analyses."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cl_lightning.core.batch import Batch
from cl_lightning.core.boundary import Item, Result
from cl_lightning.core.seeding import derive_seed, run_seed
from cl_lightning.core.task import Task
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.data.streams import Labelled, TaskSplit
from cl_lightning.engine.progress import ProgressDisplay
from cl_lightning.engine.ranks import Ranks
from cl_lightning.methods.base import Method
from cl_lightning.metrics.accuracy import SetAccuracy
from cl_lightning.metrics.diagnostics import DiagnosticSums, diagnostic_means
from cl_lightning.metrics.distances import ClassDistances


class Evaluation(NamedTuple):
    """(correct, total) for each task's set, and the means of the method's diagnostics."""

    counts: list[tuple[int, int]]
    diagnostics: dict[str, Any]


@dataclass(frozen=True)
class Passes:
    """Runs a method over images, shared among the ranks.

    Attributes:
        autocast: The run's precision. Evaluation uses it; boundary work does not.
        max_batches: Cuts each pass short, for `fast_dev_run`.
    """

    data: TaskStreamDataModule
    ranks: Ranks
    display: ProgressDisplay
    autocast: Callable[[], AbstractContextManager[Any]]
    max_batches: int | None = None

    def batches(
        self, sets: Sequence[Sequence[Labelled]], label: str | None, seed: int | None = None
    ) -> Iterator[tuple[int, Batch]]:
        """Yield (index of the set, this rank's share of a batch). With a label, show progress.

        With a seed, images are shuffled and augmented as in training.
        """
        device, epoch_seed = self.ranks.device, None if seed is None else lambda: seed
        loaders = [self.data.loader(x, self.ranks.seat, epoch_seed, each_once=True) for x in sets]
        dealt: Iterator[tuple[int, Batch]] = (
            (index, batch)
            for index, loader in enumerate(loaders)
            for batch in islice(loader, self.max_batches)
        )
        if label:
            dealt = self.display.track(dealt, label, sum(map(len, loaders)))
        for index, (inputs, labels, weights, size) in dealt:
            self.ranks.poll()
            if weights.any():
                yield index, Batch(inputs.to(device), labels.to(device), weights.to(device), size)

    def evaluate(
        self,
        method: Method,
        splits: Sequence[TaskSplit],
        label: str | None = "evaluation",
        diagnose: bool = False,
    ) -> Evaluation:
        """Score the method on each split's evaluation set. A shared set is read once."""
        all_tasks = [split.task for split in splits]
        splits = _distinct(splits)
        metric = SetAccuracy(len(splits)).to(self.ranks.device)
        sums = DiagnosticSums()
        # Marks the metric as updated on a rank that is dealt no image.
        metric.update(0, torch.zeros(0, 1), torch.zeros(0))
        with evaluating(method), self.autocast():
            for index, batch in self.batches([x.evaluation for x in splits], label):
                task = splits[index].task
                trace = method.trace(batch.inputs, task if task.scenario == "task" else None)
                # The prediction is counted before the method learns the labels and the true task.
                metric.update(index, trace["logits"], batch.labels)
                # A set that several tasks share has no true task.
                if diagnose and task.evaluation_set is None:
                    sums.update(index, method.diagnose(trace, batch, task))
        counts = [(correct, total) for correct, total in metric.compute().view(-1, 2).tolist()]
        names = [split.task.set_name for split in splits]
        return Evaluation(
            [counts[names.index(task.set_name)] for task in all_tasks],
            diagnostic_means(self.ranks.gather(sums), names),
        )

    def class_distances(self, method: Method, splits: Sequence[TaskSplit]) -> dict[str, float]:
        """Measure distances within and between the classes of the splits' evaluation sets."""
        device, width, splits = self.ranks.device, method.backbone.width, _distinct(splits)
        metric = ClassDistances(len(method.class_names), width).to(device)
        metric.update(torch.zeros(0, width, device=device), torch.zeros(0, device=device).long())
        with evaluating(method), self.autocast():
            for index, batch in self.batches([x.evaluation for x in splits], "class distances"):
                if (task := splits[index].task).scenario == "task":
                    metric.update(method.task_features(batch.inputs, task), batch.labels)
                else:
                    metric.update(method.features(batch.inputs), batch.labels)
        return {name: float(value) for name, value in metric.compute().items()}


def _distinct(splits: Sequence[TaskSplit]) -> list[TaskSplit]:
    """Keep one split for each evaluation set."""
    return list({split.task.set_name: split for split in splits}.values())


@contextmanager
def evaluating(method: Method) -> Iterator[None]:
    """Switch to eval mode without gradients, and back."""
    modes = [(module, module.training) for module in method.modules()]
    method.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


class TaskBoundary:
    """The `Boundary` that hooks get. It reaches one task's training images and no others."""

    def __init__(
        self, split: TaskSplit, passes: Passes, log: Callable[[Mapping[str, float]], None]
    ) -> None:
        self.task: Task = split.task
        self._images = split.train
        self._passes = passes
        self._log = log

    def batches(self, label: str) -> Iterator[Batch]:
        return (batch for _, batch in self._passes.batches([self._images], label))

    def collect(
        self, function: Callable[[Tensor], Tensor], label: str, augmented: bool = False
    ) -> tuple[Tensor, Tensor]:
        ranks, start = self._passes.ranks, 0
        seed = derive_seed(run_seed(), self.task.index, label) if augmented else None
        mine = []
        for _, batch in self._passes.batches([self._images], label, seed):
            positions = start + torch.tensor(ranks.seat.deal(batch.global_size)[0])
            mine.append((positions, function(batch.inputs).cpu(), batch.labels.cpu()))
            start += batch.global_size
        parts = [part for share in ranks.gather(mine) for part in share]
        positions, values, labels = (torch.cat(column) for column in zip(*parts, strict=True))
        order = positions.argsort()
        return values[order], labels[order]

    def sum(self, tensor: Tensor) -> Tensor:
        return self._passes.ranks.sum(tensor)

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], label: str
    ) -> list[Result]:
        ranks = self._passes.ranks

        def mine(start: int) -> list[Result]:
            index = start + ranks.seat.rank
            return [function(items[index])] if index < len(items) else []

        results: list[Result] = []
        rounds = range(0, len(items), ranks.seat.world_size)
        for start in self._passes.display.track(rounds, label, len(rounds)):
            ranks.poll()
            results += [x for share in ranks.each(partial(mine, start)) for x in share]
        return results

    def log(self, metrics: Mapping[str, float]) -> None:
        self._log(metrics)
