"""Passes over images without training: for boundary work, evaluation and analyses."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cl_lightning.backbone.execution import Execution
from cl_lightning.backbone.vit import Backbone
from cl_lightning.core.task import Batch
from cl_lightning.data.loading import ChainedBatches, GlobalBatches, ImageLoader, LocalBatch
from cl_lightning.data.pipeline import ImagePipeline
from cl_lightning.data.streams.cutting import Labelled, TaskSplit, distinct_sets
from cl_lightning.methods.bases.method import Method
from cl_lightning.metrics.accuracy import SetAccuracy
from cl_lightning.metrics.diagnostics import DiagnosticSums, diagnostic_means
from cl_lightning.metrics.distances import ClassDistances
from cl_lightning.trainer.decoded_sets import DecodedSets
from cl_lightning.trainer.launch.ranks import Ranks
from cl_lightning.trainer.readout_collection import ReadoutCollection
from cl_lightning.trainer.tracking.progress import ProgressDisplay
from cl_lightning.trainer.user_callbacks import UserCallbacks


class Evaluation(NamedTuple):
    """(correct, total) for each task's set, by readout or None, and the method's diagnostics."""

    counts: dict[str | None, list[tuple[int, int]]]
    diagnostics: dict[str, Any]


@dataclass(frozen=True)
class Passes:
    """Runs a method over images, shared among the ranks.

    Attributes:
        execution: Evaluation uses its autocast; boundary work does not.
        max_batches: Cuts each pass short, for `fast_dev_run`.
        decoded: The evaluation sets that need not be read again.
        jobs: Counts the passes, and other work that the ranks share, under "begun".
    """

    backbone: Backbone
    data: ImagePipeline
    ranks: Ranks
    display: ProgressDisplay
    execution: Execution
    max_batches: int | None = None
    decoded: DecodedSets = field(default_factory=DecodedSets)
    jobs: Counter[str] = field(default_factory=Counter)

    def batches(
        self,
        sets: Sequence[Sequence[Labelled]],
        label: str | None,
        seed: int | None = None,
        recurring: bool = False,
    ) -> Iterator[tuple[int, Batch]]:
        """Yield (index of the set, this rank's share of a batch). With a label, show progress.

        With a seed, images are shuffled and augmented as in training. `recurring` images come again
        after later tasks.
        """
        self.jobs["begun"] += 1
        self.execution.begin_pass(self.backbone)
        in_memory = [self.decoded.get(images) if recurring else None for images in sets]
        to_read = [images for images, found in zip(sets, in_memory, strict=True) if found is None]
        loader = self._loader(to_read, seed)
        lengths = self._chained(sets, seed).lengths()

        def local_batches() -> Iterator[tuple[int, LocalBatch]]:
            loaded = loader.local_batches()
            for index, images in enumerate(sets):
                of_set: Iterable[LocalBatch] | None = in_memory[index]
                if of_set is None:
                    of_set = islice(loaded, lengths[index])
                    if recurring:
                        of_set = self.decoded.adding(images, of_set)
                for local in of_set:
                    yield index, local

        tracked = local_batches()
        if label:
            tracked = self.display.track(tracked, label, sum(lengths))
        with closing(loader):
            for index, local in tracked:
                self.ranks.poll()
                if local.weights.any():
                    yield index, loader.to_batch(local, recurring)

    def _chained(self, sets: Sequence[Sequence[Labelled]], seed: int | None) -> ChainedBatches:
        epoch_seed = None if seed is None else lambda: seed
        size = self.data.batch_size
        of_each_set = [GlobalBatches(len(images), size, epoch_seed) for images in sets]
        return ChainedBatches(of_each_set, self.max_batches)

    def _loader(self, sets: Sequence[Sequence[Labelled]], seed: int | None) -> ImageLoader:
        """Return one loader for all the sets, so that its workers start only once."""
        images = list(chain.from_iterable(sets))
        dataset = self.data.sharded_images(images, self.ranks.info, augmented=seed is not None)
        batches = self._chained(sets, seed)
        return ImageLoader(dataset, batches, self.data.num_workers, self.ranks.device)

    def collect(
        self,
        images: Sequence[Labelled],
        function: Callable[[Tensor], Tensor],
        label: str,
        seed: int | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return `function` of all images, and their labels, on every rank's CPU."""
        mine, start = [], 0
        for _, batch in self.batches([images], label, seed):
            positions = start + torch.tensor(self.ranks.info.shard(batch.global_size)[0])
            mine.append((positions, function(batch.inputs).cpu(), batch.labels.cpu()))
            start += batch.global_size
        parts = [part for share in self.ranks.gather(mine) for part in share]
        positions, values, labels = (torch.cat(column) for column in zip(*parts, strict=True))
        order = positions.argsort()
        return values[order], labels[order]

    def training_loader(
        self, images: Sequence[Labelled], epoch_seed: Callable[[], int], with_queries: bool
    ) -> ImageLoader:
        """Load images for the stage that is set. `with_queries` first computes theirs, plain."""
        backbone, device = self.backbone, self.ranks.device
        loader = self.data.loader(images, self.ranks.info, epoch_seed, device)
        loader.recolour = self.execution.compiler.compiled(loader.recolour)
        self.execution.begin_pass(self.backbone)
        if with_queries and backbone.is_fixed:
            with evaluating(backbone), self.execution.autocast():
                queries, _ = self.collect(images, backbone.raw_class_token, "queries")
            loader.queries = queries.to(device)
        return loader

    def evaluate(
        self,
        method: Method,
        splits: Sequence[TaskSplit],
        readouts: ReadoutCollection,
        label: str | None = "evaluation",
        diagnose: bool = False,
        callbacks: UserCallbacks | None = None,
    ) -> Evaluation:
        """Score the method and the readouts on each split's set. A shared set is read once."""
        all_tasks = [split.task for split in splits]
        splits = distinct_sets(splits)
        heads = [None, *readouts]
        metric = SetAccuracy(len(heads) * len(splits)).to(self.ranks.device)
        sums = DiagnosticSums()
        # Marks the metric as updated on a rank that is dealt no image.
        metric.update(0, torch.zeros(0), torch.zeros(0))

        sets = [split.evaluation for split in splits]
        with evaluating(method), self.execution.autocast():
            for index, batch in self.batches(sets, label, recurring=True):
                task = splits[index].task
                if callbacks:
                    callbacks.batch_start(batch, index)
                told = task if task.scenario == "task" else None
                trace, readout_scores = readouts.trace(method, batch.inputs, told)
                # The prediction is made before the method learns the labels and the true task.
                for head, logits in enumerate([trace["logits"], *readout_scores]):
                    metric.update(head * len(splits) + index, logits.argmax(1), batch.labels)
                # A set that several tasks share has no true task.
                if diagnose and task.evaluation_set is None:
                    sums.update(index, method.diagnose(trace, batch, task))
                if callbacks:
                    callbacks.batch_end(trace["logits"], batch, index)
        rows = zip(heads, metric.compute().view(len(heads), -1, 2).tolist(), strict=True)
        names = [split.task.set_name for split in splits]
        places = [names.index(task.set_name) for task in all_tasks]
        counts = {head: [(row[x][0], row[x][1]) for x in places] for head, row in rows}
        return Evaluation(counts, diagnostic_means(self.ranks.gather(sums), names))

    def class_distances(self, method: Method, splits: Sequence[TaskSplit]) -> dict[str, float]:
        """Measure distances within and between the classes of the splits' evaluation sets."""
        device, width, splits = self.ranks.device, method.feature_width, distinct_sets(splits)
        metric = ClassDistances(len(method.class_names), width).to(device)
        metric.update(torch.zeros(0, width, device=device), torch.zeros(0, device=device).long())
        with evaluating(method), self.execution.autocast():
            sets = [split.evaluation for split in splits]
            for index, batch in self.batches(sets, "class distances", recurring=True):
                if (task := splits[index].task).scenario == "task":
                    metric.update(method.task_features(batch.inputs, task), batch.labels)
                else:
                    metric.update(method.features(batch.inputs), batch.labels)
        return {name: float(value) for name, value in metric.compute().items()}


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Switch to eval mode without gradients, and back."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training
