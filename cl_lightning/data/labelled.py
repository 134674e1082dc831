"""Labelled images that a trained model is tested on, apart from any stream."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cl_lightning.core.errors import UserError, did_you_mean, listing
from cl_lightning.core.task import Task, class_names_of
from cl_lightning.core.text import composed
from cl_lightning.core.tracking import Track, untracked
from cl_lightning.data.catalog import Sample, renamed
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.data.sources.folder import read_test_folder
from cl_lightning.data.sources.manifest import read_manifest
from cl_lightning.data.sources.manifest_columns import ManifestLayout
from cl_lightning.data.sources.registry import is_manifest
from cl_lightning.data.streams.copies import Copies, identify
from cl_lightning.data.streams.cutting import Labelled, TaskSamples, TaskSplit
from cl_lightning.data.streams.edited_classes import present_names
from cl_lightning.data.streams.readable import readable
from cl_lightning.data.streams.record import ImageRecord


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
    """A folder or manifest to score, apart from what the model has learned."""

    def follow(self, record: ImageRecord, split_by_content: bool = True) -> None:
        """Take the model's record, ahead of `setup`. There is no stream to cut anew."""
        self.record = record

    def setup(self, stage: str = "test", track: Track = untracked) -> None:
        samples = list_labelled(self.source, self.root, self.record, track, self.layout)
        self.edited_classes = present_names(samples, self.record, self.root, track)
        samples = renamed(samples, self.edited_classes)
        self._check_classes(samples)
        identify(samples, self.root, track)
        self.copies = Copies()
        listed = TaskSamples(None, [], [], self.copies.drop_duplicates(samples))
        self.portions, self.skipped_images = readable(
            self.copies.drop_learned([listed], self.record),
            self.root,
            self.skip_unreadable,
            track,
            duplicates=self.copies.duplicates.items(),
        )

    def _check_classes(self, samples: Sequence[Sample]) -> None:
        known = KnownClasses(self.record.tasks)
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

    def scored_splits(self, record: ImageRecord) -> list[TaskSplit]:
        """Make a set of each domain. Without domains, or if tasks are told, one of each task."""
        self.report_left_out()
        tasks = record.tasks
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
        if not sets and self.copies.unscored:
            raise UserError(
                f"The model has learned all {len(self.copies.unscored)} image(s) in {self.root}, "
                "so no accuracy can be measured on them. Give other images."
            )
        if not sets:
            raise UserError(f"{self.root} has no image of the model's classes that can be read.")
        return [
            TaskSplit(_named(tasks[index], name), [], images)
            for (index, name), images in sorted(sets.items(), key=lambda item: item[0][0])
        ]


class FoundData(TaskStreamDataModule):
    """A run's own held-out images. They have been found already, and are its `earlier_splits`."""

    def setup(self, stage: str = "test", track: Track = untracked) -> None:
        pass

    def scored_splits(self, record: ImageRecord) -> list[TaskSplit]:
        return self.earlier_splits


def list_labelled(
    source: object,
    root: Path,
    record: ImageRecord,
    track: Track,
    layout: ManifestLayout = ManifestLayout(),
) -> list[Sample]:
    """List the images to test a model on."""
    if is_manifest(source, root):
        return read_manifest(root, track, layout).test_images()
    known = KnownClasses(record.tasks)

    def is_class(name: str) -> bool:
        return bool(known.labels(name)) or composed(name) in record.edited_names

    return read_test_folder(root, is_class, track)


def _named(task: Task, name: str) -> Task:
    return replace(task, name=name, evaluation_set=None, unseen_evaluation=False)
