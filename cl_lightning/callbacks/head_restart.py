"""Lets the next task train on from the head as it was before a callback replaced it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.nn.head import GrowingHead


class HeadRestart(nn.Module):
    """Keeps a copy of a head's rows."""

    #: The weights and biases from before the latest replacement, [rows, D + 1].
    unaligned: Tensor

    def __init__(self) -> None:
        super().__init__()
        self._old_blocks = self._blocks = 0

    def grow(self, head: GrowingHead) -> None:
        """Make room for a new task's rows."""
        old = self.unaligned if self._blocks else torch.zeros(0, head.width + 1)
        self._old_blocks = self._blocks
        self._blocks = len(head.biases)
        new_rows = len(head.row_classes) - len(old)
        self.register_buffer("unaligned", F.pad(old, (0, 0, 0, new_rows)))

    def keep(self, head: GrowingHead) -> None:
        """Copy all of the head's rows."""
        weights, biases = torch.cat(list(head.weights)), torch.cat(list(head.biases))
        self.unaligned.copy_(torch.cat([weights, biases[:, None]], dim=1))

    def restore(self, head: GrowingHead) -> None:
        """Put back the rows of all earlier tasks."""
        for block, rows in enumerate(self.unaligned.split(head.block_sizes)[: self._old_blocks]):
            head.weights[block].copy_(rows[:, :-1])
            head.biases[block].copy_(rows[:, -1])
