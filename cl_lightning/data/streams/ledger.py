"""Which files a model has had, by content, so that a folder may grow, move or be renamed."""

import logging
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, TypedDict

import numpy as np

from cl_lightning.core.errors import listing
from cl_lightning.core.task import Task, class_names_of
from cl_lightning.core.text import composed
from cl_lightning.data.catalog import Sample
from cl_lightning.data.streams.cutting import Labelled, Portion, TaskSplit

logger = logging.getLogger(__name__)

Part = Literal["trained", "held_out"]


class Entry(TypedDict):
    """A task's files of one class, as hashes in Base64. `name` is the class as it was delivered."""

    task: int
    label: int
    name: str
    trained: str
    held_out: str


def entries_of(splits: Iterable[TaskSplit]) -> list[Entry]:
    """Describe the files of some tasks. Pixels that came without a file are not recorded."""
    entries = []
    for split in splits:
        found: dict[tuple[int, str], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for part, images in ((0, split.train), (0, split.monitored), (1, split.evaluation)):
            for sample, label in images:
                if sample.content:
                    found[label, sample.class_name][part].append(sample.content)
        for (label, name), parts in found.items():
            trained, held_out = (b64encode(np.array(x, "<u8").tobytes()).decode() for x in parts)
            entries.append(
                Entry(
                    task=split.task.index,
                    label=label,
                    name=name,
                    trained=trained,
                    held_out=held_out,
                )
            )
    return entries


def contents(entry: Entry, part: Part) -> list[int]:
    return np.frombuffer(b64decode(entry[part]), "<u8").tolist()


def samples_of(portions: Iterable[Portion]) -> Iterator[Sample]:
    return (y for x in portions for y in (*x.train, *x.evaluation, *x.monitored))


def strangers(portions: Iterable[Portion], entries: Iterable[Entry]) -> list[str]:
    """Return the keys of files whose content no entry has."""
    known = {
        x for entry in entries for x in contents(entry, "trained") + contents(entry, "held_out")
    }
    return [x.key for x in samples_of(portions) if x.content and x.content not in known]


class Ledger:
    """The files of a model's `tasks`. A file is the same if its bytes and its class are."""

    def __init__(self, entries: Iterable[Entry] = (), tasks: Sequence[Task] = ()) -> None:
        self._entries = [x for x in entries if x["task"] < len(tasks)]
        self._tasks, self._names = tasks, class_names_of(tasks)
        #: The classes under which each file has come.
        self._had: dict[Part, dict[int, tuple[str, ...]]] = {"trained": {}, "held_out": {}}
        for part, had in self._had.items():
            for entry in self._entries:
                names = self._spellings(entry)
                had |= {x: had.get(x, ()) + names for x in contents(entry, part)}

    def __bool__(self) -> bool:
        return bool(self._entries)

    def before(self, task: int) -> "Ledger":
        """Return the ledger as it was ahead of a task."""
        return Ledger(self._entries, self._tasks[:task])

    def repeated(self, portions: Sequence[Portion], frees_held_out: bool) -> set[str]:
        """Return the keys of images that the model has had. Held-out ones may be set free."""
        free = {x.key for y in portions for x in y.train if frees_held_out}
        return {
            x.key
            for x in samples_of(portions)
            if self._has(x, "trained") or (self._has(x, "held_out") and x.key not in free)
        }

    def warn_of_moves(self, portions: Sequence[Portion]) -> None:
        """Name images that have been learned as another class."""
        had = self._had["trained"]
        if moved := [x for x in samples_of(portions) if x.content in had]:
            logger.warning(
                "%d image(s) have been learned as another class, and now count for both: %s. To "
                "undo the first, remove that class with `edit`, and deliver its images again.",
                len(moved),
                listing((f"{x.key} (was {had[x.content][0]})" for x in moved), limit=3),
            )

    def spoilt(self, tasks: Iterable[Task], later: Iterable[Entry] = ()) -> bool:
        """Tell whether a later task trains on images that these tasks hold out."""
        indices = {x.index for x in tasks}
        trained = self._trained_after(max(indices), later)
        own = (x for x in self._entries if x["task"] in indices)
        return any(trained.intersection(contents(x, "held_out")) for x in own)

    def find(
        self, tasks: Sequence[Task], samples: Iterable[Sample], later: Iterable[Entry] = ()
    ) -> tuple[list[TaskSplit], bool]:
        """Find one stream's tasks among `samples`. Say whether all held-out images are there.

        Those that `later` tasks train on do not count. A task has all its training images, or none.
        """
        files = {(x.content, composed(x.class_name)): x for x in samples}
        trained, whole, splits = self._trained_after(tasks[-1].index, later), True, []

        def images(task: Task, part: Part) -> tuple[list[Labelled], bool]:
            found = [
                (
                    next((files[x, y] for y in self._spellings(entry) if (x, y) in files), None),
                    entry["label"],
                )
                for entry in self._entries
                if entry["task"] == task.index
                for x in contents(entry, part)
            ]
            kept = [
                (x, y) for x, y in found if x and (part == "trained" or x.content not in trained)
            ]
            return kept, len(kept) == len(found)

        for task in tasks:
            (train, has_all), (evaluation, tests_all) = (
                images(task, "trained"),
                images(task, "held_out"),
            )
            splits.append(TaskSplit(task, train if has_all else [], evaluation))
            whole &= tests_all
        return splits, whole and any(x.train or x.evaluation for x in splits)

    def _spellings(self, entry: Entry) -> tuple[str, str]:
        return composed(self._names[entry["label"]]), composed(entry["name"])

    def _has(self, sample: Sample, part: Part) -> bool:
        return composed(sample.class_name) in self._had[part].get(sample.content, ())

    def _trained_after(self, task: int, later: Iterable[Entry]) -> set[int]:
        if self._tasks and self._tasks[0].scenario == "task":
            return set()  # Each task has classes of its own, so no image gives another's away.
        entries = (x for x in (*self._entries, *later) if x["task"] > task)
        return {x for entry in entries for x in contents(entry, "trained")}
