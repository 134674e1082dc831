"""Would this command give the run that lies here? `fit` and `study` both ask `check_current`."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from cl_lightning.core.errors import StaleRun, listing
from cl_lightning.core.task import Task
from cl_lightning.data.streams.building import stream_after
from cl_lightning.data.streams.cutting import TaskSamples, samples_of
from cl_lightning.data.streams.record import ImageRecord
from cl_lightning.data.streams.stream import TaskStream
from cl_lightning.methods.bases.method import Method
from cl_lightning.runs.checkpoint import Checkpoint
from cl_lightning.runs.config import changed_settings, flatten
from cl_lightning.runs.plan import RunState
from cl_lightning.runs.run import Run

_OR_REPLACE = "choose another --trainer.default_root_dir, or replace it with --overwrite."


@dataclass(frozen=True)
class RunStatus:
    """How a folder stands to a command. `changes` say why a run is stale."""

    kind: Literal["missing", "unfinished", "finished", "stale"]
    changes: Sequence[str] = ()


@dataclass(frozen=True)
class StoredInputs:
    """What a stored run was made from, as its checkpoint or its `results.json` tells it.

    Attributes:
        settings: The config that decided the results. None if the file does not say.
        weights: The backbone's `name` and `sha256`. If None, they are not compared.
        code: A hash of each of the user's modules.
        parent: The `path` and `sha256` of the run that it extends.
        edited: Whether `edit` made it, and so no `fit` would.
        images: The record of images, which only a checkpoint holds.
        earlier_tasks: The tasks that the model knew before the run.
        evident: The few settings that results show by themselves, by their dotted keys.
    """

    settings: Mapping[str, Any] | None
    weights: Mapping[str, str] | None
    split_hash: str
    split_by_content: bool
    content_hash: str | None
    code: Mapping[str, str]
    parent: Mapping[str, str] | None
    edited: bool
    images: Sequence[Any] = ()
    earlier_tasks: Sequence[Task] = ()
    evident: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        state = RunState(**checkpoint["run_state"])
        has_learned = state.global_step > 0 or state.task > state.first_task
        return cls(
            settings=checkpoint["config"],
            weights=checkpoint["backbone"],
            split_hash=state.split_hash,
            split_by_content=state.split_by_content,
            content_hash=state.content_hash,
            code=state.code if has_learned else {},
            parent=state.parent,
            edited=state.edit is not None,
            images=state.images,
            earlier_tasks=[Task(**task) for task in checkpoint["tasks"][: state.first_task]],
        )

    @classmethod
    def of_results(cls, results: Mapping[str, Any]) -> Self:
        provenance = results["provenance"]
        return cls(
            settings=provenance["settings"],
            weights=provenance["weights"],
            split_hash=provenance["split_hash"],
            split_by_content=provenance["split_by_content"],
            content_hash=provenance["content_hash"],
            code=provenance["code"],
            parent=provenance["parent"],
            edited="edit" in provenance,
            evident={
                "model.class_path": results["method"],
                "seed_everything": provenance["seed"],
                "data.scenario": results["scenario"],
                "data.online": provenance["online"],
                **{f"trainer.{name}": value for name, value in provenance["shortcuts"].items()},
            },
        )

    def cut_stream(self, stream: TaskStream) -> TaskStream:
        """Return a command's stream as this run has cut it."""
        seen = ImageRecord(self.images, self.earlier_tasks)
        return stream_after(stream, seen, self.split_by_content)


def check_current(
    stored: StoredInputs,
    folder: Path,
    *,
    config: Mapping[str, Any],
    method: Method,
    stream: TaskStream | None,
    code: Mapping[str, str],
    parent: Path | None,
) -> None:
    """Raise `StaleRun` unless a command with these inputs gives the stored run.

    Args:
        stored: What the run in `folder` was made from.
        folder: For the message.
        config: The command's settings, with those that it leaves open as the run had them.
        method: The command's method.
        stream: Its images, which are cut as the run cut them. If None, they are not compared.
        code: Hashes of the user's modules. Those that are left out are not compared.
        parent: The run that the command starts from, if any.
    """
    if stored.edited:
        raise StaleRun(
            f"{folder} holds a run that `edit` made, so there is nothing to resume. `extend` goes "
            "on from it, into another folder."
        )
    _check_settings(stored, folder, config)
    _check_weights(stored, folder, method)
    if parent is not None:
        _check_parent(stored, folder, parent)
    if stream is not None:
        _check_images(stored, folder, stream)
    _check_code(stored, folder, code)


def check_same_experiment(results: Mapping[str, Any], folder: Path, experiment: str | None) -> None:
    """Raise `StaleRun` for results without settings, unless they have the command's name.

    Only the name can tell such results from those of the same method under other settings.
    """
    if results["provenance"]["settings"] is None and results["experiment"] != experiment:
        raise StaleRun(
            f"{folder} holds the results of '{results['experiment']}', which do not say what "
            f"settings they are from. Copy their run's config.yaml beside them, or {_OR_REPLACE}"
        )


def content_hash(tasks: Sequence[TaskSamples]) -> str:
    """Return a SHA-256 of the content of a stream's images, in their order."""
    digest = hashlib.sha256()
    for sample in samples_of(tasks):
        digest.update(sample.content.to_bytes(8, "little"))
    return digest.hexdigest()


def _check_settings(stored: StoredInputs, folder: Path, config: Mapping[str, Any]) -> None:
    if stored.settings is None:
        now = flatten(config)
        lines = [
            f"{key}: {before} → {now.get(key)}"
            for key, before in stored.evident.items()
            if before != now.get(key)
        ]
    else:
        lines = list(changed_settings(stored.settings, config).values())
    if lines:
        raise StaleRun(
            f"{folder} holds a run with other settings:\n  "
            + "\n  ".join(lines)
            + f"\nTo resume it, restore them or give its config.yaml as --config. Or {_OR_REPLACE}"
        )


def _check_weights(stored: StoredInputs, folder: Path, method: Method) -> None:
    backbone, before = method.backbone, stored.weights
    if before is not None and before["sha256"] != backbone.weights_hash:
        raise StaleRun(
            f"{folder} holds a run on other weights: '{before['name']}' hashed to "
            f"{before['sha256'][:12]}, but '{backbone.name}' hashes to "
            f"{backbone.weights_hash[:12]}. Restore them to resume it, or {_OR_REPLACE}"
        )


def _check_parent(stored: StoredInputs, folder: Path, parent: Path) -> None:
    is_same = stored.parent is not None
    # A parent that is gone cannot be compared, and the run does not need it any more.
    if stored.parent is not None and parent.exists():
        now = Run.open(parent)
        # Renaming a class changes the tasks, and no tensor.
        same_tasks = not stored.earlier_tasks or now.tasks == stored.earlier_tasks
        is_same = same_tasks and now.state_hash == stored.parent["sha256"]
    if not is_same:
        raise StaleRun(
            f"{folder} holds a run that did not start from {parent}. Give the run that it did "
            f"start from, or {_OR_REPLACE}"
        )


def _check_images(stored: StoredInputs, folder: Path, stream: TaskStream) -> None:
    stream = stored.cut_stream(stream)
    changed = stream.changed_images(stored.images, len(stored.earlier_tasks))
    same_files = stored.split_hash == stream.split_hash()
    same_content = stored.content_hash is None or stored.content_hash == content_hash(stream.tasks)
    if changed or not (same_files and same_content):
        examples = f", such as {listing(changed, limit=3)}" if changed else ""
        raise StaleRun(
            f"{folder} holds a run on other images than data.root has now: files were added, "
            f"removed, renamed or changed{examples}. Restore them to resume it, or {_OR_REPLACE} "
            "`extend` learns new images into a new run."
        )


def _check_code(stored: StoredInputs, folder: Path, code: Mapping[str, str]) -> None:
    edited = [name for name, before in stored.code.items() if code.get(name, before) != before]
    if edited:
        raise StaleRun(
            f"{folder} holds a run from before {listing(edited)} was edited, so its numbers are "
            "not those of the present code. --overwrite starts it again. If the edit changes no "
            "result, --accept_changed_code keeps it."
        )
