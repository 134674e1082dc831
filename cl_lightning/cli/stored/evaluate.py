"""`cl-lightning test`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from lightning.pytorch import seed_everything

from cl_lightning.cli.commands import OWN_IMAGES
from cl_lightning.cli.parser import Given
from cl_lightning.cli.printing import print_test_results
from cl_lightning.cli.stored.opening import frozen_precision, section
from cl_lightning.core.configured import import_modules
from cl_lightning.core.errors import MissingData, UserError
from cl_lightning.core.settings import Role
from cl_lightning.core.task import Task
from cl_lightning.core.tracking import untracked
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.data.labelled import EarlierData, KnownClasses, LabelledData, list_labelled
from cl_lightning.data.sources.registry import SELF_SUPPLYING
from cl_lightning.data.streams.ledger import Ledger
from cl_lightning.engine.precision import find_device, frozen_for_use
from cl_lightning.engine.side_work import SideTrainer
from cl_lightning.methods.bases.method import Method
from cl_lightning.readouts.base import Readout
from cl_lightning.runs.config import keys_with
from cl_lightning.runs.plan import RunState
from cl_lightning.runs.run import Run
from cl_lightning.runs.stored_stream import (
    StreamRecord,
    data_arguments,
    files_now,
    find_earlier,
    find_splits,
    own_stream,
)


def evaluate(given: Given) -> None:
    with opened_for_scoring(given) as run:
        results = run.trainer.test(run.method, run.data)
    if run.trainer.is_global_zero:
        print_test_results(results)


class Opened(NamedTuple):
    """A stored run, ready to be scored."""

    trainer: SideTrainer
    method: Method
    readouts: dict[str, Readout]
    data: TaskStreamDataModule


@contextmanager
def opened_for_scoring(given: Given) -> Iterator[Opened]:
    """Load `--ckpt_path`, with its own images or those that the flags name."""
    modules = import_modules(given["import"])
    run = Run.open(given["ckpt_path"])
    checkpoint = run.checkpoint
    config, flags, stream = checkpoint["config"], section(given, "data"), own_stream(checkpoint)
    seed_everything(config["seed_everything"], verbose=False)  # It may have ordered the tasks.
    method = run.method(given["model.backbone"], modules)
    options, stored = section(given, "trainer"), config["trainer"]
    if "precision" not in options:
        options |= {"precision": stored["precision"], "tf32": bool(stored.get("tf32"))}
    device = find_device(options["accelerator"])
    options["frozen_precision"] = frozen_for_use(frozen_precision(given), device, stored)
    options.setdefault("devices", 1)
    readouts = run.readouts(modules)
    try:
        trainer = SideTrainer(**options, readouts={**readouts})
    except ValueError as error:
        raise UserError(str(error)) from error

    data: TaskStreamDataModule
    state = RunState(**checkpoint["run_state"])
    ledger = Ledger(state.images, method.tasks[: state.first_task])
    if _means_other_images(flags, stream, method.tasks, ledger):
        inherited = keys_with(Role.LEARNED) + keys_with(Role.LOADING)
        kept = {key: value for key, value in config["data"].items() if f"data.{key}" in inherited}
        data = LabelledData(**kept | flags)
        data.tasks = method.tasks
    else:
        kind = TaskStreamDataModule if stream["start"] < stream["stop"] else EarlierData
        data = kind(**data_arguments(config["data"], modules) | flags)
        data.ledger = ledger
        data.earlier_splits, _ = find_earlier(
            state, method.tasks, cache(partial(files_now, stream))
        )
    try:
        yield Opened(trainer, method, readouts, data)
    except MissingData as error:
        mend = "To test on class folders or a manifest, give --data.source folder --data.root PATH."
        if not isinstance(data, LabelledData):
            error.args = (f"{error}\n{mend}",)
        raise


def _means_other_images(
    flags: dict[str, Any], stream: StreamRecord, tasks: list[Task], ledger: Ledger
) -> bool:
    """Tell labelled images from the run's own data in a new place."""
    if "source" in flags or "root" not in flags:
        return "source" in flags
    source = stream["data"]["source"]
    if source in OWN_IMAGES:
        try:
            find_splits(stream | {"data": stream["data"] | {"root": flags["root"]}}, tasks, ledger)
        except UserError:
            return True
        return False
    if source not in SELF_SUPPLYING:
        return False
    # Such a source would be downloaded into the user's folder, or ignore it.
    known = KnownClasses(tasks)
    try:
        samples = list_labelled("folder", Path(flags["root"]).expanduser(), known, untracked)
    except UserError:
        return bool(source == "digits")
    return source == "digits" or any(known.labels(x.class_name, x.domain) for x in samples)
