"""Things that go wrong while a command runs in this process."""

import errno
import os
import signal
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import cl_lightning as cl


class Killed(BaseException):
    """Stands for `kill -9`."""


@contextmanager
def interrupted(task, hook="on_task_start"):
    """Press Ctrl-C when NME reaches a hook of this task, counted from 1."""
    original = getattr(cl.NME, hook)

    def interrupting(method, *arguments):
        if len(method.tasks) == task:
            os.kill(os.getpid(), signal.SIGINT)
        return original(method, *arguments)

    with mock.patch.object(cl.NME, hook, interrupting):
        yield


@contextmanager
def full_disk(after=0):
    """Let so many files be written whole, and no more."""
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with mock.patch("os.fsync", side_effect=[None] * after + [full] * 100):
        yield


@contextmanager
def killed_before_change(number, folder):
    """Die before the n-th renaming or removal below a folder. Nothing is tidied up afterwards."""
    changes, root = 0, Path(folder).absolute()

    def dying(function):
        def change(path, *arguments, **options):
            nonlocal changes
            if Path(path).absolute().is_relative_to(root) and Path(path).name != ".lock":
                changes += os.path.lexists(path)
                if changes >= number:
                    raise Killed
            return function(path, *arguments, **options)

        return change

    names = ("replace", "rename", "unlink", "rmdir")
    with mock.patch.multiple(os, **{name: dying(getattr(os, name)) for name in names}):
        yield
