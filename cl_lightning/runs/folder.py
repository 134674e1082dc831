"""The run folder: one writer at a time, and no file ever half written."""

import logging
import os
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

from filelock import FileLock, Timeout

from cl_lightning.core.errors import RunError, UserError, listing
from cl_lightning.core.task import DETAILED_TASKS

logger = logging.getLogger(__name__)

LAST, CONFIG, RESULTS, METRICS = "last.ckpt", "config.yaml", "results.json", "metrics.csv"
PICTURE = "accuracy_matrix.png"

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
        self._lock = FileLock(path / ".lock")

    def claim(self, overwrite: bool = False) -> None:
        """Create and lock the folder. The lock ends with the process, however that ends.

        With `overwrite`, a run that is in it does not count. `clear` removes that.
        """
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=0)
        except Timeout as error:
            raise UserError(
                f"Another run is using {self.path}. Wait for it to end, or choose another "
                "--trainer.default_root_dir."
            ) from error
        except NotImplementedError:
            logger.warning("%s cannot be locked; do not start a second run in it.", self.path)
        except OSError as error:
            raise UserError(f"Cannot use {self.path} as a run folder: {error.strerror}.") from error
        names = [CONFIG, RESULTS, METRICS, PICTURE, *(x.name for x in self.task_checkpoints())]
        found = [name for name in names if (self.path / name).exists()]
        if found and not (overwrite or (self.path / LAST).exists()):
            raise UserError(
                f"{self.path} holds {listing(found)} but no {LAST} to resume from, and a new run "
                f"would overwrite them. Choose another --trainer.default_root_dir.{self.fallback()}"
            )

    def clear(self) -> None:
        """Remove a run's own files. `last.ckpt` goes last, so a kill leaves no folder in doubt."""
        names = [RESULTS, PICTURE, METRICS, CONFIG, ".wandb-step"]
        for file in (*self.task_checkpoints(), *(self.path / x for x in (*names, LAST))):
            with writing(file):
                file.unlink(missing_ok=True)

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
    partial = target.with_name(f".{target.name}.partial")
    try:
        with partial.open("wb") as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                content(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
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
            f"Cannot write {path}: {cause.strerror}. The last good checkpoint is intact; mend "
            "this and run the same command again."
        ) from error
