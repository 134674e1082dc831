"""Removing, renaming and merging a run's classes, without their images."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path

from cl_lightning.backbone.loading.names import loading_once
from cl_lightning.core.errors import RunError, UserError, did_you_mean, listing
from cl_lightning.core.settings import Role, settings_with
from cl_lightning.core.store import FEATURES, cache_folder, drop_images
from cl_lightning.core.task import Task, class_names_of
from cl_lightning.core.text import composed
from cl_lightning.data.sources.layout_checks import warn_of_similar_names
from cl_lightning.data.streams.cutting import split_hash
from cl_lightning.data.streams.record import contents_of
from cl_lightning.methods.bases.method import Method
from cl_lightning.readouts.base import Readout
from cl_lightning.runs.checkpoint import (
    Checkpoint,
    stored_detector,
)
from cl_lightning.runs.extension import predict_alike
from cl_lightning.runs.folder import RunFolder
from cl_lightning.runs.plan import RunState
from cl_lightning.runs.results import make_results
from cl_lightning.runs.run import Run, checkpoint_path
from cl_lightning.runs.stored_stream import all_streams
from cl_lightning.trainer.options import Options
from cl_lightning.trainer.recorder import Recorder

logger = logging.getLogger(__name__)


def edit_run(
    run: str | Path,
    out: str | Path,
    *,
    remove: Collection[str] = (),
    rename: Mapping[str, str] | None = None,
    backbone: str | None = None,
    allow_imports: Collection[str] = (),
    overwrite: bool = False,
) -> list[str]:
    """Write a run with other classes into a new folder, and return their names. `run` is only read.

    Args:
        run: A finished run's folder, or a checkpoint from the end of a task.
        out: The new run folder.
        remove: The classes to forget.
        rename: New names by old ones, all at once. Classes that end with one name are merged.
        backbone: Where the backbone's weights are now, if they have moved.
        allow_imports: Modules of your own that the checkpoint's classes may come from.
        overwrite: Replace a run that `out` holds.
    """
    run, out = (Path(x).expanduser().absolute() for x in (run, out))
    if RunFolder(out).holds(checkpoint_path(run)):
        raise UserError(f"{out} holds the run to edit, which stays as it is. Give another --out.")
    opened = Run.open(run)
    parent = opened.checkpoint
    remove = [remove] if isinstance(remove, str) else list(remove)
    names = _new_names(parent["class_names"], remove, rename or {})
    with loading_once():
        method = opened.method(backbone, allow_imports)
        readouts, old = opened.readouts(allow_imports), opened.state
        record = method.image_record
        labels = _drop_classes(method, readouts, names)
        kept = {labels[x]: name for x, name in reversed(list(enumerate(names))) if x in labels}
        tasks = [
            replace(x, class_names=tuple(kept[y] or "" for y in x.classes)) for x in method.tasks
        ]
        state = RunState(
            split_hash=split_hash([]),
            first_task=len(tasks),
            task=len(tasks),
            end_task=len(tasks),
            # The old accuracies hold only if no class has gone.
            counts=old.counts if len(kept) == len(names) else [],
            diagnostics=[{} for _ in tasks],
            parent={"path": str(run), "sha256": opened.state_hash},
            earlier_streams=all_streams(parent),
            code=old.code,
            experiment=old.experiment,
            uses_wandb=old.uses_wandb,
            images=record.after_edit(labels),
            edit={"remove": remove, "rename": dict(rename or {})},
        )
        state.add_unmeasured_rows()
        checkpoint = _edited(parent, method, readouts, tasks, state)
        edited = Run(out, checkpoint).method(backbone, allow_imports)
    if not predict_alike(method, edited):
        raise UserError(f"{type(method).__name__} reads its classes' names, so they cannot change.")
    warn_of_similar_names(edited.class_names, [x for x in parent["class_names"] if x in names])
    _write(checkpoint, edited, state, out, overwrite)
    removed = contents_of(entry for entry in state.images if entry["label"] is None)
    if remove and (dropped := drop_images(cache_folder() / FEATURES, removed)):
        logger.info("%d stored feature(s) of removed images are erased.", dropped)
    return edited.class_names


def _new_names(
    known: Sequence[str], remove: list[str], rename: Mapping[str, str]
) -> list[str | None]:
    """Return what each class will be called, or None if it goes."""
    if not (remove or rename):
        raise UserError("There is nothing to edit. Give --remove NAME, or --rename OLD=NEW.")
    labels = {composed(name): label for label, name in enumerate(known)}
    for name in (x for x in (*remove, *rename) if composed(x) not in labels):
        raise UserError(
            f"The model has no class '{name}'; it has: {listing(known, limit=20)}."
            + did_you_mean(name, known)
        )
    if both := set(map(composed, remove)) & set(map(composed, rename)):
        raise UserError(f"'{min(both)}' cannot be both removed and renamed.")
    if blank := [old for old, new in rename.items() if not new.strip()]:
        raise UserError(f"The new name of '{blank[0]}' is empty.")
    changes = {labels[composed(x)]: None for x in remove}
    new = changes | {labels[composed(old)]: name for old, name in rename.items()}
    if not any(names := [new.get(label, name) for label, name in enumerate(known)]):
        raise UserError("That would remove all of the model's classes.")
    return names


def _drop_classes(
    method: Method, readouts: dict[str, Readout], names: list[str | None]
) -> dict[int, int]:
    """Remove and merge classes in place. Return the new label of each old one that stays."""
    if method.novelty_detector is not method.mean_detector:
        method.mean_detector.tasks.clear()  # It has missed a task, or was never used.
    first: dict[str, int] = {}
    for label, name in enumerate(names):
        if name:
            first.setdefault(composed(name), label)
    # From the last on, so that the labels that are still to come stay as they are.
    for label, name in reversed(list(enumerate(names))):
        if (into := first[composed(name)] if name else None) == label:
            continue
        action = f"{'remove' if into is None else 'merge'} '{method.class_names[label]}'"
        try:
            _check_tasks(method.tasks, label, into)
            parts = readouts | ({"": method.mean_detector} if method.mean_detector.tasks else {})
            method.drop_class(label, into)
        except UserError as error:
            raise UserError(
                f"{type(method).__name__} cannot {action}. {error} Fit it again on the images "
                "that you want; a run of `--config photos` takes any edit."
            ) from error
        for key, readout in parts.items():
            try:
                readout.remove(label) if into is None else readout.merge(label, into)
            except UserError as error:
                logger.warning("The readout '%s' is left out of the new run. %s", key, error)
                del readouts[key]
    places = {name: place for place, name in enumerate(first)}
    return {label: places[composed(name)] for label, name in enumerate(names) if name}


def _check_tasks(tasks: Sequence[Task], label: int, into: int | None) -> None:
    task = next(x for x in tasks if label in x.classes)
    if task.scenario == "task" and (into not in (None, *task.classes) or not task.classes[1:]):
        raise UserError("In a task-incremental run, each task keeps a class, and shares none.")


def _edited(
    parent: Checkpoint,
    method: Method,
    readouts: dict[str, Readout],
    tasks: list[Task],
    state: RunState,
) -> Checkpoint:
    trainer = dict(parent["config"]["trainer"])
    if described := trainer.get("readouts"):
        trainer["readouts"] = {name: described[name] for name in readouts}
    width = method.feature_width
    return parent | {
        "config": parent["config"] | {"trainer": trainer},
        "tasks": [asdict(x) for x in tasks],
        "class_names": class_names_of(tasks),
        "state_dict": method.learned_state(),
        "run_state": asdict(state),
        "readouts": {
            k: {"width": width, "state_dict": x.state_dict()} for k, x in readouts.items()
        },
        "novelty": stored_detector(method),
    }


def _write(
    checkpoint: Checkpoint,
    method: Method,
    state: RunState,
    out: Path,
    overwrite: bool,
) -> None:
    config = {"experiment": state.experiment, **checkpoint["config"]}
    logs = {} if state.uses_wandb else {"logger": False}
    config["trainer"] = config["trainer"] | logs | {"default_root_dir": str(out)}
    trainer = checkpoint["config"]["trainer"]
    shortcuts = settings_with(Role.SHORTCUT, Options)
    arithmetic = {
        "precision": trainer["precision"],
        "tf32": bool(trainer.get("tf32")),
        "shortcuts": {name: trainer[name] for name in shortcuts if name in trainer},
    }
    experiment = state.experiment or type(method).__name__.lower()
    results = make_results(method, None, state, checkpoint["config"], experiment, arithmetic)
    results["provenance"]["edit"] = state.edit
    with ExitStack() as exits:
        recorder = Recorder(out, [], exits)
        recorder.open()
        existing = None if overwrite else recorder.last_checkpoint()
        if existing is not None:
            if _is_same_edit(Run(out, existing), Run(out, checkpoint)):
                return
            raise UserError(
                f"{out} holds a run. Give another --out, or replace it with --overwrite."
            )
        recorder.begin(aside=True)
        try:
            recorder.save(checkpoint)
            recorder.write_config(config)
            recorder.write_results(results)
        except RunError:
            recorder.home.discard_replacement()
            raise
        recorder.finish()


def _is_same_edit(existing: Run, new: Run) -> bool:
    """Tell whether a folder already holds what this edit gives, as it may after a kill."""
    return (
        existing.state.edit == new.state.edit
        and existing.state.parent == new.state.parent
        and existing.tasks == new.tasks
        and existing.state_hash == new.state_hash
    )
