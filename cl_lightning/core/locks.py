"""File locks that end with their process, and that give way where the file system has none."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cl_lightning.core.errors import UserError

logger = logging.getLogger(__name__)

#: What `flock` answers on Lustre without its option, NFS without lockd, FUSE, and Cray's DVS.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)


class FolderLock:
    """Keeps a second process out of a folder. `holder` is what uses it, such as "run"."""

    def __init__(self, folder: Path, holder: str, advice: str) -> None:
        self._folder, self._holder, self._advice = folder, holder, advice
        self._lock = _file_lock(folder / ".lock")

    def acquire(self) -> None:
        """Take the lock, or refuse at once if another process has it."""
        try:
            is_locked = _acquire(self._lock, wait=False)
        except Timeout as error:
            raise UserError(
                f"Another {self._holder} is using {self._folder}. {self._advice}"
            ) from error
        if not is_locked:
            logger.warning(
                "%s cannot be locked; do not start a second %s in it.", self._folder, self._holder
            )

    def release(self) -> None:
        self._lock.release()


@contextmanager
def taking_turns(lock_file: Path) -> Iterator[None]:
    """Wait until no other process is in a block with the same lock file."""
    lock = _file_lock(lock_file)
    _acquire(lock, wait=True)
    try:
        yield
    finally:
        lock.release()


def _file_lock(path: Path) -> FileLock:
    # filelock's stand-in for `flock` is a marker file. After a kill, it would shut out every other
    # node for good.
    return FileLock(path, fallback_to_soft=False)


def _acquire(lock: FileLock, wait: bool) -> bool:
    """Take a lock. Return False if the file system has none."""
    try:
        lock.acquire(blocking=wait)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return False
    return True
