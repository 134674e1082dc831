"""Brings a method, a stream and a run folder into agreement before any work is done."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer

from cl_lightning.core.errors import UserError
from cl_lightning.core.seeding import run_seed
from cl_lightning.core.task import Task
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.data.streams import TaskSplit, number_tasks, split_hash
from cl_lightning.engine.checkpoint import Checkpoint, restore
from cl_lightning.engine.plan import RunState
from cl_lightning.engine.ranks import Ranks
from cl_lightning.engine.run_config import refuse_changes
from cl_lightning.engine.stream_run import StreamRun, users_callbacks
from cl_lightning.methods.base import Method

logger = logging.getLogger(__name__)


def agreed_split_hash(data: TaskStreamDataModule, ranks: Ranks) -> str:
    """Return the stream's hash. Ranks deal one global batch, so they must build the same one."""
    seeds, hashes = zip(*ranks.gather((run_seed(), split_hash(data.portions))), strict=True)

    def compare() -> None:
        if len(set(seeds)) > 1:
            raise UserError("The ranks have different seeds. Give seed_everything one number.")
        if len(set(hashes)) > 1:
            raise UserError(f"The ranks find different images in {data.root}.")

    ranks.first(compare)
    return str(hashes[0])


def start_afresh(method: Method, data: TaskStreamDataModule, ranks: Ranks) -> RunState:
    """Prepare a new run, which follows the tasks that the method has learned already."""
    images = agreed_split_hash(data, ranks)
    ranks.each(partial(fit_to_data, method, data))
    # Ranks that were seeded only after the method was built have drawn different initial values.
    initial = ranks.first(lambda: {k: v.cpu() for k, v in method.learned_state().items()})
    method.load_learned_state(initial)
    known = len(method.tasks)
    unmeasured = [[(0, 0)] * (index + 1) for index in range(known)]
    return RunState(images, known, known, counts=unmeasured, diagnostics=[{} for _ in unmeasured])


def resume(
    checkpoint: Checkpoint,
    config: dict[str, Any],
    trainer: Trainer,
    method: Method,
    data: TaskStreamDataModule,
    ranks: Ranks,
    folder: Path,
) -> RunState:
    """Check that the folder's checkpoint belongs to this very run, and load it."""
    images = agreed_split_hash(data, ranks)
    state = RunState(**checkpoint["run_state"])

    def load() -> None:
        refuse_changes(checkpoint["config"], config, method, data, folder)
        if state.split_hash != images:
            raise UserError(
                f"{folder} holds a run on other images than data.root has now: files were added, "
                "removed, renamed or changed. Restore them to resume it, or choose another "
                "--trainer.default_root_dir."
            )
        restore(method, checkpoint)

    ranks.each(load)
    training_state = checkpoint["training_state"]
    if training_state["precision"]:
        trainer.precision_plugin.load_state_dict(training_state["precision"])
    for callback in users_callbacks(trainer):
        if stored := training_state["callbacks"].get(callback.state_key):
            callback.load_state_dict(stored)
    return state


def fit_to_data(method: Method, data: TaskStreamDataModule) -> None:
    """Set the backbone up for the stream's images."""
    if method.tasks and method.backbone.image_size != data.image_size:
        raise UserError(
            f"data.image_size is {data.image_size}, but the model has learned at "
            f"{method.backbone.image_size}."
        )
    method.backbone.set_image_size(data.image_size)
    if data.mean is not None and data.std is not None:
        method.backbone.set_normalization(data.mean, data.std)


def learned_splits(tasks: list[Task], data: TaskStreamDataModule) -> list[TaskSplit]:
    """Find the stream's tasks among those of a model."""
    for start in range(len(tasks)):
        try:
            splits = number_tasks(data.portions, data.scenario, tasks[:start])[: len(tasks) - start]
        except UserError:
            continue
        if [split.task for split in splits] == tasks[start : start + len(splits)]:
            return splits
    raise UserError("This stream's tasks and classes are not those that the model has learned.")


def announce(run: StreamRun, folder: Path, resumed: bool) -> None:
    """Say what is about to be learned, and where it goes."""
    splits, data = run.splits, run.passes.data
    logger.info(
        "%s on %s: %d %s-incremental task(s), %d classes, %d training and %d %s images.",
        type(run.method).__name__,
        run.method.backbone.name,
        len(splits),
        data.scenario,
        len({label for split in splits for label in split.task.classes}),
        sum(len(split.train) for split in splits),
        sum(len(split.evaluation) for split in splits),
        data.evaluation_split,
    )
    if data.online:
        logger.info("data.online is on: each stage on images lasts one epoch.")
    if resumed:
        logger.info(
            "Resuming %s at task %d, step '%s'.", folder, run.state.task + 1, run.state.step
        )
    else:
        logger.info("Run folder: %s", folder)
