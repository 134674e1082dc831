"""When a run writes its checkpoints, and which it keeps."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from lightning.pytorch import Trainer

from cl_lightning.core.errors import listing
from cl_lightning.core.task import DETAILED_TASKS, Task
from cl_lightning.methods.bases.method import Method
from cl_lightning.runs.checkpoint import make_checkpoint
from cl_lightning.runs.config import flatten
from cl_lightning.runs.folder import kept_checkpoints, task_checkpoint
from cl_lightning.runs.plan import START, RunState
from cl_lightning.trainer.disk_space import check_space, size_of
from cl_lightning.trainer.load_check import LoadCheck
from cl_lightning.trainer.passes import Passes
from cl_lightning.trainer.readout_collection import ReadoutCollection
from cl_lightning.trainer.recorder import Recorder
from cl_lightning.trainer.stage_driver import not_finite
from cl_lightning.trainer.user_callbacks import UserCallbacks

#: In a long stream, the work between two checkpoints of a task takes so many times as long as one.
_SAVING_PAUSE = 20


@dataclass
class Saver:
    """Writes a run's checkpoints. All ranks make each call, but for `prune`."""

    trainer: Trainer
    method: Method
    readouts: ReadoutCollection
    passes: Passes
    recorder: Recorder
    callbacks: UserCallbacks
    state: RunState
    config: dict[str, Any]
    load_check: LoadCheck = field(default_factory=LoadCheck)
    _has_space: bool = False
    _save_after: float = 0.0

    def save(self, optimizer_state: dict[str, Any] | None = None, *names: str) -> None:
        """Write `last.ckpt`, and copies under `names`, unless the state has turned bad."""
        begun, states = time.monotonic(), self.readouts.states()
        tensors = self.method.learned_state() | flatten(states, "readouts")
        if bad := [key for key, tensor in tensors.items() if not tensor.isfinite().all()]:
            raise not_finite(f"These tensors are no longer finite: {listing(bad)}")

        ranks = self.passes.ranks

        def write() -> None:
            if not (ranks.is_first or self.callbacks.watch_saves):
                return
            precision = self.trainer.precision_plugin.state_dict()
            training_state = {"optimizer": optimizer_state, "precision": precision}
            checkpoint = make_checkpoint(
                self.method, self.passes.data, self.config, self.state, training_state, states
            )
            checkpoint = self.callbacks.add_to(checkpoint)
            if ranks.is_first:
                if self.state.step == START:
                    self.load_check.check(tensors, checkpoint)
                self.recorder.save(checkpoint, *names)

        ranks.each(write)
        self._save_after = (now := time.monotonic()) + _SAVING_PAUSE * (now - begun)

    def save_within_task(self, optimizer_state: dict[str, Any] | None = None) -> None:
        """Late in a long stream, the state is large beside a step's work, so saving must wait."""
        early = self.state.task < DETAILED_TASKS
        if early or self.passes.ranks.first(lambda: time.monotonic() >= self._save_after):
            self.save(optimizer_state)

    def save_task(self) -> None:
        """Save the task that has just ended."""
        done = self.state.task
        names = [task_checkpoint(done - 1)] if done in self._kept(done) else []
        self.save(None, *names)
        # Only now, so that a kill leaves too many checkpoints and never too few.
        self.passes.ranks.first(self.prune)

    def prune(self) -> None:
        state = self.state
        kept = self._kept(state.task) | set(range(1, state.kept_up_to + 1))
        self.recorder.folder.prune(kept, state.task)

    @contextmanager
    def checking_space(self, last: Task) -> Iterator[None]:
        """Judge the run, once, by how the start of a task grows it, as if the rest were alike."""
        before = 0 if self._has_space else self._stored_bytes()
        yield
        if not self._has_space:
            self.passes.ranks.first(partial(self._check_space, before, last.index + 1))
            self._has_space = True

    def _kept(self, tasks: int) -> set[int]:
        return kept_checkpoints(self.state.keep_checkpoints, tasks)

    def _stored_bytes(self) -> int:
        buffers = (x for readout in self.readouts.values() for x in readout.buffers())
        return size_of([*self.method.learned_state().values(), *buffers])

    def _check_space(self, before: int, end: int) -> None:
        method, now = self.method, self.state.task + 1
        trained = {id(x) for stage in method.stages(method.tasks[-1]) for x in stage.parameters}
        stored, size = method.learned_state(), self._stored_bytes()
        tuned = method.backbone.named_parameters("backbone")
        joining = size_of(x for name, x in tuned if id(x) in trained and name not in stored)
        ahead = [x - now for x in self._kept(end) if x >= now]
        check_space(self.recorder.folder, size + joining, size - before, [*ahead, end - now])
