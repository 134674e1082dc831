"""Labelled images that a trained model is tested on, apart from any stream."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cl_lightning.core.errors import MissingData, UserError, did_you_mean, listing
from cl_lightning.core.task import Task, class_names_of
from cl_lightning.core.text import composed
from cl_lightning.core.tracking import Track, untracked
from cl_lightning.data.catalog import Sample
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.data.sources.folder import read_test_folder
from cl_lightning.data.sources.manifest import read_manifest
from cl_lightning.data.sources.manifest_columns import ManifestLayout
from cl_lightning.data.sources.registry import is_manifest
from cl_lightning.data.streams.cutting import Labelled, Portion, TaskSplit
from cl_lightning.data.streams.readable import readable


class KnownClasses:
    """Finds a model's classes by name, with or without the `TASK/` that a stream put in front."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.names = class_names_of(tasks)
        self._whole = {composed(name): label for label, name in enumerate(self.names)}
        self._short = defaultdict(list)
        for name, label in self._whole.items():
            self._short[name.partition("/")[2]].append(label)

    def labels(self, name: str, domain: str | None = None) -> list[int]:
        """Return the labels that a name may mean."""
        for whole in map(composed, (f"{domain}/{name}", name)):
            if whole in self._whole:
                return [self._whole[whole]]
        return self._short.get(composed(name), [])


class LabelledData(TaskStreamDataModule):
    """A folder or manifest of which nothing is held out or trained on. Set `tasks` first."""

    tasks: Sequence[Task]

    def setup(self, stage: str = "test", track: Track = untracked) -> None:
        known = KnownClasses(self.tasks)
        samples = list_labelled(self.source, self.root, known, track, self.layout)
        pairs = dict.fromkeys((x.class_name, x.domain) for x in samples)
        if unknown := sorted({pair[0] for pair in pairs if not known.labels(*pair)}):
            raise UserError(
                f"These classes in {self.root} are not those that the model has learned: "
                f"{listing(unknown)}.{did_you_mean(unknown[0], known.names)}"
            )
        if unclear := sorted({pair[0] for pair in pairs if len(known.labels(*pair)) > 1}):
            raise UserError(
                f"Several tasks have a class called {listing(unclear)}. Put the class folders in "
                "a folder with their task's name, or give the manifest a column 'task'."
            )
        whole = [Portion(None, [], [], samples)]
        self.portions, self.skipped_images = readable(whole, self.root, self.skip_unreadable, track)

    def learned_splits(self, tasks: Sequence[Task]) -> list[TaskSplit]:
        """Make a set of each domain. Without domains, or if tasks are told, one of each task."""
        known = KnownClasses(tasks)
        teacher = {label: task for task in reversed(tasks) for label in task.classes}
        sets: dict[tuple[int, str], list[Labelled]] = defaultdict(list)
        for sample in self.portions[0].evaluation:
            [label] = known.labels(sample.class_name, sample.domain)
            task = teacher[label]
            if task.scenario == "task" or (task.scenario == "class" and not sample.domain):
                sets[task.index, task.name].append((sample, label))
            else:
                sets[0, sample.domain or self.root.stem].append((sample, label))
        if not sets:
            raise UserError(f"No image in {self.root} can be read.")
        return [
            TaskSplit(_named(tasks[index], name), [], images)
            for (index, name), images in sorted(sets.items(), key=lambda item: item[0][0])
        ]


class EarlierData(TaskStreamDataModule):
    """The data of a run that has learned no task itself: only its `earlier_splits`."""

    def setup(self, stage: str = "test", track: Track = untracked) -> None:
        if not any(x.evaluation for x in self.earlier_splits):
            raise MissingData("This run has no test images of its own.")

    def learned_splits(self, tasks: Sequence[Task]) -> list[TaskSplit]:
        return self.earlier_splits


def list_labelled(
    source: object,
    root: Path,
    known: KnownClasses,
    track: Track,
    layout: ManifestLayout = ManifestLayout(),
) -> list[Sample]:
    """List the images to test on."""
    if is_manifest(source, root):
        return read_manifest(root, track, layout).test_images()
    return read_test_folder(root, lambda name: bool(known.labels(name)), track)


def _named(task: Task, name: str) -> Task:
    return replace(task, name=name, evaluation_set=None, unseen_evaluation=False)
