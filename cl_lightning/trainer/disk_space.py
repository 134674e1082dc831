"""Whether a run's checkpoints will fit its disk."""

import logging
import shutil
from collections.abc import Collection, Iterable

from torch import Tensor

from cl_lightning.core.errors import UserError
from cl_lightning.runs.folder import LAST, RunFolder

logger = logging.getLogger(__name__)


def size_of(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def check_space(folder: RunFolder, size: int, growth: float, ahead: Collection[int]) -> None:
    """Refuse a run that cannot fit, and warn of one that is not expected to.

    Args:
        folder: The run folder.
        size: The bytes of the present task's state.
        growth: The bytes that a task is expected to add.
        ahead: For each task checkpoint that is still to be kept, and then for the last task, the
            number of tasks between now and then.
    """
    disk, last = shutil.disk_usage(folder.path), folder.path / LAST
    free = disk.free + (last.stat().st_size if last.exists() else 0)
    # `last.ckpt` is there twice while it is replaced.
    least = size * (len(ahead) + 1)
    expected = least + growth * (sum(ahead) + max(ahead))
    if expected <= free or not disk.total:  # Some network file systems give no size.
        return
    need = f"at least {least / 1e6:,.1f}" if least > free else f"about {expected / 1e6:,.1f}"
    message = (
        f"This run's checkpoints need {need} MB, but {folder.path} has {free / 1e6:,.1f} MB. "
        "Make room, or keep fewer with --trainer.keep_checkpoints 0."
    )
    if least > free:
        raise UserError(message)
    logger.warning("%s", message)
