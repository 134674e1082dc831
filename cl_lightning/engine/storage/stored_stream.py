"""Finds again the images that a checkpoint has learned from."""

import logging
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

from cl_lightning.core.configured import rebuild
from cl_lightning.core.errors import UserError, first_line, listing
from cl_lightning.core.task import Task
from cl_lightning.core.tracking import untracked
from cl_lightning.data.datamodule import DEFAULT_ROOT, TaskStreamDataModule
from cl_lightning.data.images.transforms import Augmentation
from cl_lightning.data.streams.cutting import TaskSplit, number_tasks, split_hash
from cl_lightning.data.streams.readable import readable
from cl_lightning.engine.storage.checkpoint import Checkpoint

logger = logging.getLogger(__name__)


class StreamRecord(TypedDict):
    """Where the tasks from `start` up to `stop` came from, with that run's `data` settings."""

    data: dict[str, Any]
    seed: int
    split_hash: str
    start: int
    stop: int


def own_stream(checkpoint: Checkpoint) -> StreamRecord:
    """Describe the stream of the run that wrote a checkpoint."""
    config, state = checkpoint["config"], checkpoint["run_state"]
    return StreamRecord(
        data=config["data"],
        seed=config["seed_everything"],
        split_hash=state["split_hash"],
        start=state["first_task"],
        stop=len(checkpoint["tasks"]),
    )


def data_arguments(stored: Mapping[str, Any], allow_imports: Collection[str]) -> dict[str, Any]:
    """Turn a stored `data` section, which is not trusted, into the data module's arguments."""
    arguments = rebuild(dict(stored), allow_imports)
    augmentation = arguments.get("augmentation", {})
    return dict(arguments) | {"augmentation": Augmentation(**augmentation)}


def find_splits(record: StreamRecord, tasks: Sequence[Task]) -> list[TaskSplit]:
    """Return a stream's tasks with their images, or say why those are not the same any more."""
    with _silent():
        # A source of the user's own is built only if its module has been imported already.
        data = TaskStreamDataModule(**data_arguments(record["data"], sys.modules.keys()))
        # Checked first, so that a data set is not downloaded into a folder that was removed.
        if data.root != DEFAULT_ROOT.expanduser() and not data.root.exists():
            raise UserError(f"{data.root} is gone.")
        portions = data.index(record["seed"])
        if data.skip_unreadable:
            portions, _ = readable(portions, data.root, True, untracked)
    try:
        unchanged = split_hash(portions) == record["split_hash"]
    except OSError:
        unchanged = False
    if not unchanged:
        raise UserError(f"The images in {data.root} have changed.")
    start, stop = record["start"], record["stop"]
    return number_tasks(portions[: stop - start], data.scenario, tasks[:start])


def find_earlier(records: Sequence[StreamRecord], tasks: Sequence[Task]) -> list[TaskSplit]:
    """Return the tasks of these streams whose images are still there, and name the others."""
    found = []
    for record in records:
        try:
            found += find_splits(record, tasks)
        except UserError as error:
            names = listing(x.name for x in tasks[record["start"] : record["stop"]])
            logger.info("Accuracy on %s is not measured: %s", names, first_line(error))
    return found


@contextmanager
def _silent() -> Iterator[None]:
    """Drop the notes that the stream's own run has given already."""
    notes = logging.getLogger("cl_lightning.data")
    level = notes.level
    notes.setLevel(logging.ERROR)
    try:
        yield
    finally:
        notes.setLevel(level)
