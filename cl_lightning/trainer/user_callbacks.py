"""Gives `trainer.callbacks` the hooks of the work that does not run inside Lightning's fit.

Validation and evaluation do not use Lightning's loops. Those refuse a rank without a batch, and
would show callbacks the filler rows that avoid one. `Trainer.test` also breaks a fit that it is
called from, as the stability gap would need, and moves the model to the CPU after each call.
"""

import io
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, cast

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.trainer.states import RunningStage, TrainerFn
from lightning.pytorch.utilities import move_data_to_device
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature
from torch import Tensor

from cl_lightning.core.errors import UserError, listing
from cl_lightning.core.task import Batch
from cl_lightning.methods.bases.method import Method
from cl_lightning.runs.checkpoint import Checkpoint
from cl_lightning.trainer.callback_logs import CallbackLogs
from cl_lightning.trainer.launch.ranks import Ranks

Metrics = Mapping[str, float | None]
#: A stage's validation, or the evaluation after a task.
Loop = Literal["validation", "test"]


class UserCallbacks:
    """The user's Lightning callbacks. Every rank makes the same calls, but for those on a batch.

    Args:
        trainer: Its callbacks, as they are between two stages.
        method: What the hooks get as their module.
        ranks: Over which logged values are combined.
        metrics: The latest value of each metric, which `trainer.callback_metrics` shows.
        record: Sends metrics to the loggers, at a step.
    """

    def __init__(
        self,
        trainer: Trainer,
        method: Method,
        ranks: Ranks,
        metrics: dict[str, float],
        record: Callable[[Metrics, int], None] = lambda metrics, step: None,
    ) -> None:
        self._trainer, self._method, self._metrics, self._record = trainer, method, metrics, record
        self._callbacks: list[Callback] = list(trainer.callbacks)  # type: ignore[attr-defined]
        self._logs = CallbackLogs(ranks)
        self._loop: Loop = "test"
        self._batches_done = Counter[int]()
        self._is_set_up = False
        #: The entries that `on_save_checkpoint` added last.
        self._added: dict[str, Any] = {}
        for callback in self._callbacks:  # As Lightning does when a fit begins.
            vars(callback).update(log=method.log, log_dict=method.log_dict)

    def show(self, metrics: Metrics) -> None:
        """Put metrics into `trainer.callback_metrics`. One that is None has no value any more."""
        for name, value in metrics.items():
            if value is None:
                self._metrics.pop(name, None)
            else:
                self._metrics[name] = value

    @contextmanager
    def fitting(self, resumed: Checkpoint | None) -> Iterator[None]:
        """Set the callbacks up for a stream, whose method may have no stage that would do so."""
        self._call("setup", stage=TrainerFn.FITTING)
        self._is_set_up = True
        # The hook on loading expects what the hook on saving has added.
        if resumed is not None and resumed["training_state"]["had_save_hooks"]:
            self._call("on_load_checkpoint", _copy_containers(resumed))
        yield
        self._call("teardown", stage=TrainerFn.FITTING)

    # Validation and evaluation.

    @contextmanager
    def running(self, loop: Loop) -> Iterator[None]:
        """Call the hooks around a pass. The caller `show`s its metrics before it leaves."""
        if not self._callbacks:
            yield
            return
        state = self._trainer.state
        before = state.fn, state.stage
        self._loop, self._batches_done = loop, Counter()
        if loop == "test":
            state.fn = TrainerFn.TESTING
            self._call("setup", stage=TrainerFn.TESTING)
        state.stage = RunningStage.TESTING if loop == "test" else RunningStage.VALIDATING
        try:
            self._call_and_collect(f"on_{loop}_start")
            self._call_and_collect(f"on_{loop}_epoch_start")
            yield
            self._call_and_collect(f"on_{loop}_epoch_end")
            self._call_and_collect(f"on_{loop}_end")
            if loop == "test":
                self._call("teardown", stage=TrainerFn.TESTING)
        finally:
            state.fn, state.stage = before

    def batch_start(self, batch: Batch, set_index: int = 0) -> None:
        self._call_on_batch(f"on_{self._loop}_batch_start", batch, set_index)

    def batch_end(self, logits: Tensor | None, batch: Batch, set_index: int = 0) -> None:
        self._call_on_batch(f"on_{self._loop}_batch_end", batch, set_index, logits)
        self._batches_done[set_index] += 1

    # Checkpoints.

    @property
    def watch_saves(self) -> bool:
        return self._is_set_up and self._has("on_save_checkpoint")

    def add_to(self, checkpoint: Checkpoint) -> Checkpoint:
        """Return the checkpoint with the callbacks' states, and the entries that they add."""
        training_state = checkpoint["training_state"]
        training_state["callbacks"] = {
            callback.state_key: _loadable(callback.state_dict(), callback, "state_dict")
            for callback in self._callbacks
        }
        training_state["had_save_hooks"] = self._is_set_up or bool(self._added)
        if self.watch_saves:
            self._added = self._entries_added_to(checkpoint)
        return cast(Checkpoint, self._added | dict(checkpoint))

    def restore(self, checkpoint: Checkpoint) -> None:
        """Load the callbacks' states, for a run that resumes."""
        states = checkpoint["training_state"]["callbacks"]
        for callback in self._callbacks:
            if states.get(callback.state_key):
                callback.load_state_dict(states[callback.state_key])
        ours = Checkpoint.__required_keys__
        self._added = {key: value for key, value in checkpoint.items() if key not in ours}

    def _entries_added_to(self, checkpoint: Mapping[str, Any]) -> dict[str, Any]:
        shown, added = _copy_containers(checkpoint), {}
        for callback in self._callbacks:
            if not is_overridden("on_save_checkpoint", callback, Callback):
                continue
            callback.on_save_checkpoint(self._trainer, self._method, shown)
            changed = [
                key for key, ours in checkpoint.items() if not _is_same(shown.get(key), ours)
            ]
            if changed:
                raise UserError(
                    f"{type(callback).__name__}.on_save_checkpoint changes {listing(changed)}, "
                    "without which the run could not be loaded. It may only add entries."
                )
            added = {key: value for key, value in shown.items() if key not in checkpoint}
            added = _loadable(added, callback, "on_save_checkpoint")
        return added

    def _has(self, hook: str) -> bool:
        return any(is_overridden(hook, callback, Callback) for callback in self._callbacks)

    def _call(self, hook: str, *arguments: Any, **named: Any) -> None:
        for callback in self._callbacks:
            getattr(callback, hook)(self._trainer, self._method, *arguments, **named)

    def _call_and_collect(self, hook: str) -> None:
        with self._method.logging_to(self._logs.log):
            self._call(hook)
        values, to_loggers = self._logs.collect()
        self.show(values)
        if to_loggers:
            self._record({name: values[name] for name in to_loggers}, self._trainer.global_step)

    def _call_on_batch(self, hook: str, batch: Batch, set_index: int, *outputs: Any) -> None:
        self._logs.batch_size = len(batch.labels)
        with self._method.logging_to(self._logs.log):
            for callback in self._callbacks:
                function = getattr(callback, hook)
                arguments = [*outputs, batch, self._batches_done[set_index]]
                if is_param_in_hook_signature(function, "dataloader_idx"):
                    arguments.append(set_index)
                function(self._trainer, self._method, *arguments)
        self._logs.batch_size = None


def _loadable(value: dict[str, Any], callback: Callback, hook: str) -> dict[str, Any]:
    """Return a callback's entries on the CPU, unless a checkpoint could not hold them."""
    if not value:
        return value
    value, file = move_data_to_device(value, "cpu"), io.BytesIO()
    try:
        torch.save(value, file)
        torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    except Exception as error:  # Pickling raises whatever the object does.
        raise UserError(
            f"{type(callback).__name__}.{hook} gives an object that a checkpoint cannot hold, as "
            "loading it could run code. Store tensors, numbers, text, lists and dictionaries."
        ) from error
    return value


def _copy_containers(value: Any) -> Any:
    """Copy dictionaries and lists, and share the tensors in them."""
    if isinstance(value, Mapping):
        return {key: _copy_containers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_copy_containers(item) for item in value]
    return value


def _is_same(copy: Any, original: Any) -> bool:
    """Tell whether the result of `_copy_containers` has been left as it was."""
    if isinstance(original, Mapping):
        same_keys = isinstance(copy, dict) and copy.keys() == original.keys()
        return same_keys and all(_is_same(copy[key], item) for key, item in original.items())
    if isinstance(original, list):
        same_length = isinstance(copy, list) and len(copy) == len(original)
        return same_length and all(map(_is_same, copy, original))
    return copy is original
