"""The run folder: one writer at a time, and nothing deleted before its replacement is whole."""

import os
import shutil
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

from cl_lightning.core.errors import RunError, UserError, listing
from cl_lightning.core.locks import FolderLock
from cl_lightning.core.task import DETAILED_TASKS

LAST, CONFIG, RESULTS, METRICS = "last.ckpt", "config.yaml", "results.json", "metrics.csv"
PICTURE = "accuracy_matrix.png"
#: A run that replaces another is written into a hidden folder. When it is whole, that folder is
#: renamed before each of the two steps of the exchange, so that a kill leaves no doubt.
_WRITING, _CLEARING, _MOVING = ".new", ".new-whole", ".new-moving"

KeptCheckpoints = int | Literal["auto", "all"]
#: A file's bytes, or a function that writes them.
Content = bytes | Callable[[BinaryIO], object]


def task_checkpoint(index: int) -> str:
    """Name the checkpoint that is written after the task with this index."""
    return f"task-{index + 1:03d}.ckpt"


def kept_checkpoints(keep: KeptCheckpoints, tasks: int) -> set[int]:
    """Return the numbers of the tasks whose checkpoints stay, once so many tasks are done."""
    numbers = range(1, tasks + 1)
    if keep == "auto":
        return {*numbers[:DETAILED_TASKS], *numbers[-1:]}
    return set(numbers if keep == "all" else numbers[max(tasks - keep, 0) :])


def _number(checkpoint: Path) -> int:
    return int(checkpoint.stem.removeprefix("task-"))


class RunFolder:
    """The files of one run. Only rank 0 touches them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        advice = "Wait for it to end, or choose another --trainer.default_root_dir."
        self._lock = FolderLock(path, "run", advice)

    def claim(self) -> None:
        """Create and lock the folder. The lock ends with the process, however that ends."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except OSError as error:
            raise UserError(f"Cannot use {self.path} as a run folder: {error.strerror}.") from error

    def run_files(self) -> list[Path]:
        """Return the files of the run that lies here, with `last.ckpt` last."""
        names = [CONFIG, RESULTS, METRICS, PICTURE, ".wandb-step"]
        files = [*(self.path / name for name in names), *self.task_checkpoints(), self.path / LAST]
        return [file for file in files if file.exists()]

    def refuse_remains(self) -> None:
        """Keep a new run from writing over files that no checkpoint accounts for."""
        found = [file.name for file in self.run_files()]
        if found and LAST not in found:
            raise UserError(
                f"{self.path} holds {listing(found)} but no {LAST} to resume from, and a new run "
                f"would overwrite them. Choose another --trainer.default_root_dir.{self.fallback()}"
            )

    def holds(self, checkpoint: Path) -> bool:
        """Tell whether a checkpoint lies here, or is a link to a file that does."""
        folders = {self.path.resolve(), self.replacement.path.resolve()}
        return bool(folders & {checkpoint.parent.resolve(), checkpoint.resolve().parent})

    @property
    def replacement(self) -> "RunFolder":
        """Where a run is written that takes this one's place once it is whole."""
        return RunFolder(self.path / _WRITING)

    @property
    def is_half_replaced(self) -> bool:
        """Whether a kill has cut `replace` short. Calling `finish_replacing` completes it."""
        return (self.path / _CLEARING).is_dir() or (self.path / _MOVING).is_dir()

    def discard_replacement(self) -> None:
        if self.replacement.path.exists():
            with writing(self.replacement.path):
                shutil.rmtree(self.replacement.path)

    def replace(self) -> None:
        """Put the replacement, which is whole, in the place of the run that lies here."""
        with writing(self.path):
            self.replacement.path.rename(self.path / _CLEARING)
        self.finish_replacing()

    def finish_replacing(self) -> None:
        clearing, moving = self.path / _CLEARING, self.path / _MOVING
        with writing(self.path):
            if clearing.is_dir():
                for file in self.run_files():
                    file.unlink()
                clearing.rename(moving)
            for file in sorted(moving.iterdir()):
                if file.is_dir():  # A user's callback has written beside metrics.csv.
                    shutil.copytree(file, self.path / file.name, dirs_exist_ok=True)
                else:
                    file.replace(self.path / file.name)
            shutil.rmtree(moving)

    def release(self) -> None:
        self._lock.release()

    def task_checkpoints(self) -> list[Path]:
        found = (x for x in self.path.glob("task-*.ckpt") if x.stem[5:].isdecimal())
        return sorted(found, key=_number)

    def prune(self, kept: Container[int], up_to: int) -> None:
        """Remove the checkpoints of the tasks up to this number whose numbers are not `kept`."""
        for file in self.task_checkpoints():
            if _number(file) <= up_to and _number(file) not in kept:
                with writing(file):
                    file.unlink(missing_ok=True)

    def fallback(self) -> str:
        """Return a sentence on how to do without `last.ckpt`, if that is possible."""
        found = self.task_checkpoints()
        return f" To go on from {found[-1].name}, copy it to {LAST}." if found else ""

    def write(self, name: str, content: Content) -> None:
        with writing(self.path / name):
            write_whole(self.path / name, content)


def write_whole(target: Path, content: Content) -> None:
    """Write beside the target, sync, and rename: the old file stays until the new is whole."""
    with written_beside(target, content) as partial:
        partial.replace(target)


@contextmanager
def written_beside(target: Path, content: Content) -> Iterator[Path]:
    """Write a hidden file beside the target. Unless it is renamed, it is removed again."""
    partial = target.with_name(f".{target.name}.partial")
    try:
        with partial.open("wb") as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                content(file)
            file.flush()
            os.fsync(file.fileno())
        yield partial
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failed write, such as on a full disk, into an error that names the cause."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        # `torch.save` hides the system's error behind one of its own.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise RunError(
            f"Cannot write {path}: {cause.strerror}. The last good checkpoint is intact; fix "
            "this and run the same command again."
        ) from error
