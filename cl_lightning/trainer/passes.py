"""Passes over images without training: for boundary work, evaluation and analyses."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from cl_lightning.backbone.execution import Execution
from cl_lightning.backbone.vit import Backbone
from cl_lightning.core.task import Batch
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.data.loading import ChainedBatches, GlobalBatches, ImageLoader
from cl_lightning.data.streams.cutting import Labelled, TaskSplit, distinct_sets
from cl_lightning.methods.bases.method import Method
from cl_lightning.metrics.accuracy import SetAccuracy
from cl_lightning.metrics.diagnostics import DiagnosticSums, diagnostic_means
from cl_lightning.metrics.distances import ClassDistances
from cl_lightning.trainer.launch.ranks import Ranks
from cl_lightning.trainer.readout_collection import ReadoutCollection
from cl_lightning.trainer.stand_in import NeedsPixels, StandIn
from cl_lightning.trainer.tracking.progress import ProgressDisplay
from cl_lightning.trainer.user_callbacks import UserCallbacks

Result = TypeVar("Result")
#: The hashes and the labels of a rank's share of a batch, and the batch's global size.
_Shown = tuple[Sequence[Hashable], list[int], int]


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
        jobs: Counts the passes, and other work that the ranks share, under "begun".
    """

    backbone: Backbone
    data: TaskStreamDataModule
    ranks: Ranks
    display: ProgressDisplay
    execution: Execution
    max_batches: int | None = None
    jobs: Counter[str] = field(default_factory=Counter)
    #: By the id of an evaluation set: that set, and this rank's batches of it by where they start.
    _shown: dict[int, tuple[Sequence[Labelled], dict[int, _Shown]]] = field(default_factory=dict)

    def batches(
        self,
        sets: Sequence[Sequence[Labelled]],
        label: str | None,
        seed: int | None = None,
        lasting: bool = False,
    ) -> Iterator[tuple[int, Batch]]:
        """Yield (index of the set, this rank's share of a batch). With a label, show progress.

        With a seed, images are shuffled and augmented as in training. `lasting` images come again
        after later tasks.
        """
        data, epoch_seed = self.data, None if seed is None else lambda: seed
        of_each_set = [GlobalBatches(len(x), data.batch_size, epoch_seed) for x in sets]
        chained = ChainedBatches(of_each_set, self.max_batches)
        images = [image for own in sets for image in own]
        dataset = data.sharded_images(images, self.ranks.info, augmented=seed is not None)
        loader = ImageLoader(dataset, chained, data.num_workers, self.ranks.device)
        self.jobs["begun"] += 1
        self.execution.begin_pass(self.backbone)
        if seed is None and self.backbone.is_fixed:
            loader.on_batch = lambda x, _, names: self.execution.cache.show(x, names, lasting)
        dealt: Iterator[tuple[int, Batch]] = zip(chained.set_of_each_batch(), loader, strict=True)
        if label:
            dealt = self.display.track(dealt, label, len(loader))
        with closing(loader):
            for index, batch in dealt:
                self.ranks.poll()
                if batch.weights.any():
                    yield index, batch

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
        if not backbone.is_fixed:
            return loader
        table = None
        if with_queries:
            with torch.no_grad(), self.execution.autocast():
                table = self.collect(images, backbone.raw_class_token, "queries")[0].to(device)
        loader.on_batch = lambda inputs, indices, _: self.execution.cache.show(
            inputs, queries=None if table is None else table[indices]
        )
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

        watchers = callbacks if callbacks and callbacks.watch_batches else None

        def score(index: int, batch: Batch) -> tuple[list[Tensor], Tensor, DiagnosticSums]:
            task, own = splits[index].task, DiagnosticSums()
            if watchers:
                watchers.batch_start(batch, index)
            trace, scores = readouts.trace(
                method, batch.inputs, task if task.scenario == "task" else None
            )
            if isinstance(batch.inputs, StandIn) and trace["logits"].isnan().any():
                raise NeedsPixels
            # The prediction is made before the method learns the labels and the true task.
            chosen = [logits.argmax(1) for logits in (trace["logits"], *scores)]
            # A set that several tasks share has no true task.
            if diagnose and task.evaluation_set is None:
                own.update(index, method.diagnose(trace, batch, task))
            if watchers:
                watchers.batch_end(trace["logits"], batch, index)
            return chosen, batch.labels, own

        sets = [split.evaluation for split in splits]
        with evaluating(method), self.execution.autocast():
            if watchers:  # They get real pixels, even where every feature is cached.
                batches = self.batches(sets, label, lasting=True)
                scored = [(index, score(index, batch)) for index, batch in batches]
            else:
                scored = self._over_lasting(sets, label, score)
        for index, (chosen, labels, own) in scored:
            for head, classes in enumerate(chosen):
                metric.update(head * len(splits) + index, classes, labels)
            sums.extend(own)
        rows = zip(heads, metric.compute().view(len(heads), -1, 2).tolist(), strict=True)
        names = [split.task.set_name for split in splits]
        places = [names.index(task.set_name) for task in all_tasks]
        counts = {head: [(row[x][0], row[x][1]) for x in places] for head, row in rows}
        return Evaluation(counts, diagnostic_means(self.ranks.gather(sums), names))

    def _over_lasting(
        self,
        sets: Sequence[Sequence[Labelled]],
        label: str | None,
        compute: Callable[[int, Batch], Result],
    ) -> list[tuple[int, Result]]:
        """Return each batch's set and result. A batch is loaded again only if pixels are needed."""
        cache, device, size = self.execution.cache, self.ranks.device, self.data.batch_size
        results, missing = {}, set()
        if self._shown:
            self.execution.begin_pass(self.backbone)
        for index, images in enumerate(sets):
            self.ranks.poll()
            if id(images) not in self._shown:
                missing |= {(index, start) for start in range(0, len(images), size)}
            for start, (names, labels, total) in self._shown.get(id(images), ((), {}))[1].items():
                shape = len(names), 3, self.data.image_size, self.data.image_size
                cache.show(stand_in := StandIn.like(shape, device), names, lasting=True)
                weights = torch.ones(len(names), device=device)
                batch = Batch(stand_in, torch.tensor(labels, device=device), weights, total)
                try:
                    results[index, start] = compute(index, batch)
                except NeedsPixels:
                    missing.add((index, start))
        starts: dict[int, list[int]] = defaultdict(list)
        for index, start in sorted(set.union(*self.ranks.gather(missing))):
            starts[index].append(start)
        indices = list(starts)
        parts = [[x for y in starts[i] for x in sets[i][y : y + size]] for i in indices]
        for index in indices if cache.max_bytes and self.backbone.is_fixed else ():
            self._shown.setdefault(id(sets[index]), (sets[index], {}))
        # Only a set's last batch can leave a rank out, so the others keep their places.
        for place, batch in self.batches(parts, label, lasting=True):
            start = starts[index := indices[place]].pop(0)
            if id(sets[index]) in self._shown and (shown := cache.names_of(batch.inputs)):
                bare = shown, batch.labels.tolist(), batch.global_size
                self._shown[id(sets[index])][1][start] = bare
            results[index, start] = compute(index, batch)
        return [(index, results[index, start]) for index, start in sorted(results)]

    def class_distances(self, method: Method, splits: Sequence[TaskSplit]) -> dict[str, float]:
        """Measure distances within and between the classes of the splits' evaluation sets."""
        device, width, splits = self.ranks.device, method.feature_width, distinct_sets(splits)
        metric = ClassDistances(len(method.class_names), width).to(device)
        metric.update(torch.zeros(0, width, device=device), torch.zeros(0, device=device).long())
        with evaluating(method), self.execution.autocast():
            sets = [split.evaluation for split in splits]
            for index, batch in self.batches(sets, "class distances", lasting=True):
                if (task := splits[index].task).scenario == "task":
                    metric.update(method.task_features(batch.inputs, task), batch.labels)
                else:
                    metric.update(method.features(batch.inputs), batch.labels)
        return {name: float(value) for name, value in metric.compute().items()}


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
