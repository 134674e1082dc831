"""Finds out while a run trains, and not after it, that its checkpoints could not be loaded."""

import re
import sys
from collections.abc import Mapping

import torch
from torch import Tensor

from cl_lightning.core.configured import rebuild
from cl_lightning.core.errors import RunError, UserError
from cl_lightning.runs.checkpoint import Checkpoint, rebuild_method, restore, restore_readouts

#: What has to fit for a tensor to be loaded: its type, and its shape apart from the rows.
Layout = tuple[torch.dtype, torch.Size]
#: One number, or several that name a set, such as the tasks 0_3_4.
_NUMBERS = re.compile(r"\d+(?:[_-]\d+)*")


class LoadCheck:
    """Loading replays `add_task` without data, so what data has added since may have no place.

    A trial costs a second copy of the backbone. It is made only for a tensor that has changed in
    more than its rows, and once for all whose names differ only in their numbers.
    """

    def __init__(self) -> None:
        self._begun: dict[str, Layout] = {}
        self._tried: set[str] = set()

    def note_begun(self, tensors: Mapping[str, Tensor]) -> None:
        """Remember the tensors as `add_task` has left them."""
        self._begun |= _layouts(tensors)

    def check(self, tensors: Mapping[str, Tensor], checkpoint: Checkpoint) -> None:
        """Load the checkpoint that holds these tensors, if there is a reason to doubt it."""
        now = _layouts(tensors)
        changed = [name for name in now | self._begun if now.get(name) != self._begun.get(name)]
        kinds = {_NUMBERS.sub("", name) for name in changed}
        if self._begun and not kinds <= self._tried:
            _load(checkpoint)
            self._tried |= kinds
        self._begun = {}


def _layouts(tensors: Mapping[str, Tensor]) -> dict[str, Layout]:
    return {
        name: (tensor.dtype, tensor.shape[1:])
        for name, tensor in tensors.items()
        if not name.startswith("backbone.")
    }


def _load(checkpoint: Checkpoint) -> None:
    modules = sys.modules.keys()
    try:
        method = rebuild_method(checkpoint, None, modules)
        readouts = rebuild(checkpoint["config"]["trainer"].get("readouts", {}), modules)
    except UserError:
        return  # A class that has no importable name, such as one inside a function.
    try:
        restore(method, checkpoint)
        restore_readouts(readouts, checkpoint)
    except UserError as error:
        raise RunError(
            f"This run's checkpoints could not be loaded again. {error}\nCreate each tensor and "
            "module in the constructor or in add_task. A tensor whose shape depends on the data "
            "can start empty, as torch.zeros(0)."
        ) from error
