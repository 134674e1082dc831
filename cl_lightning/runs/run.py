"""A stored run: what every command that reads one opens."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from torch import nn

from cl_lightning.core.configured import rebuild
from cl_lightning.core.errors import UserError, listing
from cl_lightning.core.task import Task
from cl_lightning.core.tensors import hash_tensors
from cl_lightning.methods.bases.method import Method
from cl_lightning.readouts.base import Readout
from cl_lightning.runs.checkpoint import (
    Checkpoint,
    read_checkpoint,
    rebuild_method,
    restore,
    restore_readouts,
)
from cl_lightning.runs.folder import LAST, RunFolder
from cl_lightning.runs.plan import START, RunState

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A checkpoint in the present format, whichever release wrote it.

    Attributes:
        path: The checkpoint's file.
    """

    path: Path
    checkpoint: Checkpoint

    @classmethod
    def open(cls, run: str | Path) -> Self:
        """Open a finished run by its folder, or the checkpoint of a task. Nothing is executed."""
        path = checkpoint_path(run)
        folder = RunFolder(path.parent)
        if folder.is_half_replaced:
            raise UserError(
                f"{folder.path} is not finished: it was stopped while a new run took the place of "
                "the old one. To finish it, run that command again."
            )
        if Path(run).expanduser().is_dir() and not path.exists():
            inside = sorted(str(file.parent) for file in folder.path.glob(f"*/{LAST}"))
            hint = f" Give one of the runs in it: {listing(inside)}." if inside else ""
            raise UserError(f"{run} is not a run that can be used: it has no {LAST}.{hint}")
        opened = cls(path, read_checkpoint(path))
        state = opened.state
        ends_a_task = state.step == START and state.task > state.first_task
        # `last.ckpt` stands for the whole run, which one of its earlier tasks is not.
        if not (state.finished or (ends_a_task and path.name != LAST)):
            earlier = folder.task_checkpoints()
            hint = f" For the model as it was before, give {earlier[-1]}." if earlier else ""
            raise UserError(
                f"{path} is not finished: it has learned {state.task} of {state.end_task} tasks. "
                f"To finish it, run the command that began it again.{hint}"
            )
        if (folder.replacement.path / LAST).exists():
            logger.info("%s is used as it was: the run that replaces it is not finished.", run)
        return opened

    @property
    def config(self) -> dict[str, Any]:
        """The settings that decided the results."""
        return self.checkpoint["config"]

    @cached_property
    def state(self) -> RunState:
        return RunState(**self.checkpoint["run_state"])

    @property
    def tasks(self) -> list[Task]:
        return [Task(**task) for task in self.checkpoint["tasks"]]

    @property
    def state_hash(self) -> str:
        """Identifies what the method has learned."""
        return hash_tensors(self.checkpoint["state_dict"])

    def method(
        self, backbone: str | nn.Module | None = None, allow_imports: Collection[str] = ()
    ) -> Method:
        """Build the method, with all that it had learned."""
        method = rebuild_method(self.checkpoint, backbone, allow_imports)
        restore(method, self.checkpoint)
        return method

    def readouts(self, allow_imports: Collection[str] = ()) -> dict[str, Readout]:
        """Build the readouts, with all that they had learned."""
        readouts = rebuild(self.config["trainer"].get("readouts") or {}, allow_imports)
        for name, readout in readouts.items():
            if not isinstance(readout, Readout):
                raise UserError(f"{self.path} is damaged: '{name}' is not a readout.")
        restore_readouts(readouts, self.checkpoint)
        return dict(readouts)


def checkpoint_path(run: str | Path) -> Path:
    """Return the file that a run folder or a checkpoint stands for."""
    path = Path(run).expanduser()
    return path / LAST if path.is_dir() else path


def load_method(
    run: str | Path, *, backbone: str | nn.Module | None = None, allow_imports: Collection[str] = ()
) -> Method:
    """Load a trained method, in eval mode on the CPU. It can predict, and learn further tasks.

    Args:
        run: A finished run's folder, or a checkpoint from the end of a task.
        backbone: Where the backbone's weights are now, if they have moved.
        allow_imports: Modules of your own that the checkpoint's classes may come from.
    """
    return Run.open(run).method(backbone, allow_imports)


def load_readouts(run: str | Path, *, allow_imports: Collection[str] = ()) -> dict[str, Readout]:
    """Load a run's readouts by name. Each maps the method's features to scores.

    Args:
        run: A finished run's folder, or a checkpoint from the end of a task.
        allow_imports: Modules of your own that their classes may come from.
    """
    return Run.open(run).readouts(allow_imports)
