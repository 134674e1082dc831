"""Finds again the images that a checkpoint has learned from."""

import logging
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypedDict

from cl_lightning.core.configured import rebuild
from cl_lightning.core.errors import UserError, first_line, listing
from cl_lightning.core.task import Task
from cl_lightning.core.tracking import untracked
from cl_lightning.data.catalog import Sample
from cl_lightning.data.datamodule import DEFAULT_ROOT, TaskStreamDataModule
from cl_lightning.data.images.transforms import Augmentation
from cl_lightning.data.notes import without_notes
from cl_lightning.data.streams.cutting import TaskSplit, number_tasks, split_hash
from cl_lightning.data.streams.ledger import Ledger
from cl_lightning.data.streams.readable import examine_files, readable
from cl_lightning.runs.checkpoint import Checkpoint
from cl_lightning.runs.plan import RunState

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


def find_splits(record: StreamRecord, tasks: Sequence[Task], ledger: Ledger) -> list[TaskSplit]:
    """Return a stream's tasks with their images, or say why those are not the same any more."""
    start, stop = record["start"], record["stop"]
    with without_notes():
        data = _data_of(record)
        if data.extension and ledger and not data.datasets:
            data.ledger = ledger.before(start)
            data.setup()
            portions = data.portions
        else:
            portions = data.index(record["seed"])
            if data.skip_unreadable:
                portions, _ = readable(portions, data.root, True, untracked)
    with suppress(OSError):
        if split_hash(portions) == record["split_hash"]:
            splits = number_tasks(portions[: stop - start], data.scenario, tasks[:start])
            if [x.task for x in splits] == list(tasks[start:stop]):
                return splits
    raise UserError(f"The images in {data.root} have changed.")


def find_earlier(
    state: RunState, tasks: Sequence[Task], delivered: Callable[[], Iterable[Sample]]
) -> tuple[list[TaskSplit], list[TaskSplit]]:
    """Return the earlier tasks whose held-out images are all there, and what is left of others.

    If a stream has changed, its files are sought by content, where it was and in `delivered()`.
    """
    ledger = Ledger(state.images, tasks[: state.first_task])
    whole, partial = list[TaskSplit](), list[TaskSplit]()
    later = [x for x in state.images if x["task"] >= state.first_task]
    for record in state.earlier_streams:
        if not (own := tasks[record["start"] : record["stop"]]):
            continue
        try:
            if ledger.spoilt(own, later):
                raise UserError("Their held-out images have been trained on.")
            whole += find_splits(record, tasks, ledger)
        except UserError as error:
            samples = [*files_now(record), *delivered()] if ledger else []
            splits, complete = ledger.find(own, samples, later)
            (whole if complete else partial).extend(splits)
            if not complete:
                names = listing(x.name for x in own)
                logger.info("Accuracy on %s is not measured: %s", names, first_line(error))
    return whole, partial


def _data_of(record: StreamRecord) -> TaskStreamDataModule:
    # A source of the user's own is built only if its module has been imported already.
    data = TaskStreamDataModule(**data_arguments(record["data"], sys.modules.keys()))
    # Checked first, so that a data set is not downloaded into a folder that was removed.
    if data.root != DEFAULT_ROOT.expanduser() and not data.root.exists():
        raise UserError(f"{data.root} is gone.")
    return data


def files_now(record: StreamRecord) -> list[Sample]:
    """Return the files that a stream's source has now, with their contents."""
    with without_notes(), suppress(UserError):
        if not (data := _data_of(record)).datasets:
            catalog = data.catalog()
            examine_files(samples := [*catalog.train, *(catalog.test or ())], data.root, untracked)
            return samples
    return []
