"""Brings a method, a stream and a run folder into agreement before any work is done."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer

from cl_lightning.core.errors import UserError, did_you_mean, first_line, listing
from cl_lightning.core.seeding import run_seed
from cl_lightning.core.task import Task
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.data.streams.cutting import split_hash
from cl_lightning.engine import extension
from cl_lightning.engine.launch.ranks import Ranks
from cl_lightning.engine.panel import Panel
from cl_lightning.engine.plan import RunState
from cl_lightning.engine.storage.checkpoint import Checkpoint, read_finished, restore
from cl_lightning.engine.storage.run_config import refuse_changes
from cl_lightning.engine.stream_run import users_callbacks
from cl_lightning.methods.bases.method import Method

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


def start_from(
    path: Path,
    config: dict[str, Any],
    method: Method,
    panel: Panel,
    data: TaskStreamDataModule,
    ranks: Ranks,
) -> RunState:
    """Prepare a new run that follows the tasks of the run at `path`."""
    parent = ranks.first(partial(read_finished, path))
    ranks.each(partial(extension.take_over, parent, config, method, data))
    ranks.each(partial(panel.restore, parent))
    state = start_afresh(method, data, ranks)
    extension.inherit(state, parent, path, data, panel.readouts)
    return state


def agree_on_old_images(
    state: RunState, method: Method, data: TaskStreamDataModule, ranks: Ranks
) -> None:
    """Look for the earlier runs' images, and keep the tasks that every rank finds."""
    ranks.each(partial(extension.find_old_images, state, method, data))
    found = ranks.gather({split.task.index for split in data.earlier_splits})
    everywhere = set.intersection(*found)
    data.earlier_splits = [x for x in data.earlier_splits if x.task.index in everywhere]


def resume(
    checkpoint: Checkpoint,
    config: dict[str, Any],
    trainer: Trainer,
    method: Method,
    panel: Panel,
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
        panel.restore(checkpoint)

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


def check_recipe(method: Method, tasks: Sequence[Task]) -> None:
    """Try `model.recipe` on a copy of the method, for the next two of its `tasks`."""
    if not (changes := method.recipe_changes):
        return
    trial, names = deepcopy(method), {}
    for task in tasks[len(method.tasks) :][:2]:
        trial.begin_task(task)
        try:
            for name, stage in trial.stages_to_run(task).items():
                names[name] = True
                stage.optimizer(list(stage.parameters))
                if stage.schedule and stage.epochs:
                    stage.schedule(stage.epochs - 1, 1e-3)
        except (TypeError, ValueError, RuntimeError, KeyError) as error:
            raise UserError(f"model.recipe cannot be used: {first_line(error)}") from error
    unknown = [name for name in changes.get("stages", ()) if name not in names]
    # An extension inherits the recipe, also for stages that only a first task has.
    if unknown and not method.tasks:
        raise UserError(
            f"model.recipe.stages names {listing(unknown)}, but the stages are: "
            f"{listing(names) or 'none'}.{did_you_mean(unknown[0], names)}"
        )
    if unknown or not names:
        logger.warning("model.recipe names training that this run does not have.")
