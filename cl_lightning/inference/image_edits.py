"""Forgets and relabels single images of a run."""

import logging
import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from cl_lightning.core.errors import UserError, did_you_mean, listing
from cl_lightning.core.text import composed
from cl_lightning.core.tracking import untracked
from cl_lightning.data.images.checked import hash_files
from cl_lightning.data.sources.registry import is_manifest
from cl_lightning.data.streams.record import ImageRecord
from cl_lightning.methods.bases.method import Method
from cl_lightning.readouts.kept_images import KeptImages, Use
from cl_lightning.runs.checkpoint import Checkpoint, read_checkpoint
from cl_lightning.runs.run import Run, checkpoint_path
from cl_lightning.runs.stored_stream import all_streams

logger = logging.getLogger(__name__)

_FIT_AGAIN = "A new run of `--config photos` can forget and relabel any image."


def new_labels(
    run: Run,
    method: Method,
    forget: Collection[str | Path],
    relabel: Mapping[str | Path, str],
    names: Sequence[str | None],
) -> dict[int, int | None]:
    """Return each named image's new label by its content, or None if it goes.

    `names` are what the classes will be called. The labels are still those of `method`.
    """
    if not (forget or relabel):
        return {}
    kept = method.kept_images
    if kept is None:
        raise UserError(
            f"{type(method).__name__} keeps nothing of a single image, so it cannot forget or "
            f"relabel one. {_FIT_AGAIN}"
        )
    finder = _Finder(run.checkpoint, method, kept)
    changes: list[tuple[str | Path, int | None]] = [(file, None) for file in forget]
    changes += [(file, _label_of(name, method, names)) for file, name in relabel.items()]
    labels: dict[int, int | None] = {}
    for file, label in changes:
        if labels.setdefault(finder.content_of(os.fspath(file)), label) != label:
            raise UserError(f"{file} is given two different edits, under this name or another.")
    return labels


def check_some_stay(
    kept: KeptImages, labels: Mapping[int, int | None], names: Sequence[str | None]
) -> None:
    """Refuse an edit that would leave the model without any image."""
    rows = zip(kept.content_hashes, kept.labels.tolist(), kept.is_learned.tolist(), strict=True)
    for content, old_label, is_learned in rows:
        label = labels.get(content, old_label)
        if is_learned and label is not None and names[label] is not None:
            return
    raise UserError("That would leave the model without any image.")


def learned_folders(checkpoint: Checkpoint) -> dict[int, str]:
    """Return, for each task that has read files, the folder in which its images' keys started."""
    folders: dict[int, str] = {}
    for stream in all_streams(checkpoint):
        data = stream["data"]
        if not data["root"]:
            continue
        folder = Path(data["root"])
        if is_manifest(data["source"], folder) and not folder.is_dir():
            folder = folder.parent / Path(data["image_folder"] or "").expanduser()
        folders |= dict.fromkeys(range(stream["start"], stream["stop"]), str(folder))
    return folders


def runs_that_hold(contents: Collection[int], run: Path) -> list[Path]:
    """Return the folders of `run` and of those that led to it, as far as they hold an image."""
    holding, pending, visited = [], [run], set()
    while pending:
        path = pending.pop()
        if path in visited or not checkpoint_path(path).exists():
            continue
        visited.add(path)
        try:
            earlier = Run(path, read_checkpoint(checkpoint_path(path)))
        except UserError as error:
            logger.warning("An earlier run may hold the image(s) too. %s", error)
            continue
        record = ImageRecord(earlier.state.images, earlier.tasks)
        folder = checkpoint_path(path).parent  # Each of its checkpoints may hold the image.
        if any(record.labels_of(content) for content in contents) and folder not in holding:
            holding.append(folder)
        pending += map(Path, earlier.state.lineage)
    return holding


class _Finder:
    """Tells which of a model's images a file or a path means."""

    def __init__(self, checkpoint: Checkpoint, method: Method, kept: KeptImages) -> None:
        self._record = method.image_record
        self._kept = set(kept.content_hashes)
        self._has_nameless = bool((kept.uses == Use.SAMPLE).any())
        #: By each name of an image: the contents that have had it, each with a name of its own.
        self._named: dict[str, dict[int, str]] = defaultdict(dict)
        folders = learned_folders(checkpoint)
        rows = zip(kept.keys, kept.content_hashes, kept.tasks.tolist(), strict=True)
        for key, content, task in rows:
            if not content:
                continue
            with_task = composed(f"{method.tasks[task].name}:{key}")
            self._named[key][content] = self._named[with_task][content] = with_task
            if task in folders:
                self._named[_normal(Path(folders[task], key))][content] = with_task

    def content_of(self, file: str) -> int:
        """Take a file by its bytes if the model knows those, and else by its path."""
        path = Path(file).expanduser().absolute()
        if path.is_dir():
            raise UserError(f"{file} is a folder. Name its images, or give a class to --remove.")
        if path.is_file():
            [content] = hash_files([path], path.parent, untracked)
            if self._record.labels_of(content, ["trained"]) and content not in self._kept:
                raise UserError(
                    f"{file} was learned by a version that kept only sums for each class, from "
                    f"which one image cannot be taken. {_FIT_AGAIN}"
                )
            if self._record.labels_of(content):
                self._refuse_other_versions(file, path, content)
                return content
        found = self._named.get(_normal(path))
        # A file that is there, and is unknown, is not some other image that had its relative path.
        if not (found or path.exists()):
            found = self._named.get(composed(Path(file).as_posix()))
        if not found:
            raise UserError(self._not_found(file))
        if len(found) > 1:
            raise UserError(
                f"{len(found)} images were learned under the path {file}. Name each one that "
                f"you mean: {listing(found.values())}."
            )
        return next(iter(found))

    def _refuse_other_versions(self, file: str, path: Path, content: int) -> None:
        """A file that was saved again has been learned twice, and both would be taken as gone."""
        versions = self._named.get(_normal(path), {})
        if versions.keys() - {content}:
            raise UserError(
                f"Another image was learned under the path {file} too, perhaps an earlier version "
                f"of it. Name each one that you mean: {listing(versions.values())}."
            )

    def _not_found(self, file: str) -> str:
        message = f"The model has no image {file}, by its bytes or by its path."
        if self._has_nameless:
            return (
                f"{message} Some of its images were learned by a version that kept only sums for "
                f"each class, from which one image cannot be taken. {_FIT_AGAIN}"
            )
        name = Path(file).name
        return message + did_you_mean(file, [key for key in self._named if key.endswith(name)])


def _normal(path: Path) -> str:
    return composed(os.path.normpath(path))


def _label_of(name: str, method: Method, names: Sequence[str | None]) -> int:
    """Find a class that stays by its new name, or else by its old one."""
    for spellings in (names, method.class_names):
        for label, spelling in enumerate(spellings):
            if names[label] and spelling and composed(spelling) == composed(name):
                return label
    remaining = list(dict.fromkeys(filter(None, names)))
    raise UserError(
        f"The edited model has no class '{name}'; it has: {listing(remaining, limit=20)}."
        f"{did_you_mean(name, remaining)} To begin a new class with an image, put it in that "
        "class's folder, and give that to `extend`."
    )
