"""Finds the tasks of a trained model in a stream, to score it on them."""

from collections.abc import Sequence
from contextlib import suppress

from cl_lightning.core.errors import UserError
from cl_lightning.core.task import Task
from cl_lightning.core.tracking import untracked
from cl_lightning.data.catalog import Sample
from cl_lightning.data.notes import without_notes
from cl_lightning.data.settings import StreamSettings
from cl_lightning.data.streams.building import list_source, stream_after
from cl_lightning.data.streams.copies import Copies, scorable
from cl_lightning.data.streams.cutting import TaskSplit
from cl_lightning.data.streams.hashing import with_content
from cl_lightning.data.streams.record import ImageRecord
from cl_lightning.data.streams.stream import TaskStream


def scored_splits(stream: TaskStream, record: ImageRecord) -> list[TaskSplit]:
    """Return those of a model's tasks that the stream has, without the images it has learned."""
    if record.tasks and not record and stream.test_split == "seeded":
        raise UserError(
            "This model has no record of the images that it has learned, so a drawn split might "
            "score them. Use `cl-lightning test`, which checks the folder against the run."
        )
    splits, copies = [], Copies()
    if stream.settings.leaves_out_repeats:
        splits = _find_by_content(stream.settings, record)
    if not splits:
        stream, splits = _find_by_tasks(stream, record)
        copies = stream.copies
    splits, learned = scorable(splits, record)
    (copies | learned).report()
    return splits


def source_images(settings: StreamSettings) -> list[Sample]:
    """Return all images that a single source has, with their contents."""
    with without_notes():
        catalog = list_source(settings)
    samples = catalog.train
    if catalog.test and not settings.validation_fraction:  # Tuning opens no test image.
        samples = samples + catalog.test
    return with_content(samples, settings.root, untracked)


def _find_by_content(settings: StreamSettings, record: ImageRecord) -> list[TaskSplit]:
    """An extension's tasks depend on what the model knew, so its record has to name the images."""
    splits, _ = record.find(record.tasks, source_images(settings))
    return [split for split in splits if split.train or split.evaluation]


def _find_by_tasks(stream: TaskStream, record: ImageRecord) -> tuple[TaskStream, list[TaskSplit]]:
    for start in range(len(record.tasks)):
        if _splits_from(stream, record.tasks, start) is None:
            continue
        # What the model knew by then has kept some images on their side of the split.
        as_learned = stream_after(stream, record.before(start))
        splits = _splits_from(as_learned, record.tasks, start)
        if splits is not None:
            return as_learned, splits
    raise UserError("This stream's tasks and classes are not those that the model has learned.")


def _splits_from(stream: TaskStream, tasks: Sequence[Task], start: int) -> list[TaskSplit] | None:
    """Return the stream's tasks, if they are a model's `tasks` from `start` on."""
    with suppress(UserError):
        splits = stream.splits(tasks[:start])[: len(tasks) - start]
        if [split.task for split in splits] == list(tasks[start : start + len(splits)]):
            return splits
    return None
