"""Signals become a flag, so that all ranks can stop at the same point."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from cl_lightning.core.errors import CLLightningError, Interrupted

_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1")


class StopRequest:
    """Holds the number of a signal that asked this process to stop, or 0."""

    def __init__(self) -> None:
        self.signal_number = 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Catch the signals. A second Ctrl-C stops at once."""
        self.signal_number = 0
        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = [getattr(signal, x) for x in _NAMES if on_main_thread and hasattr(signal, x)]
        previous = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        except Exception as error:
            # A signal to the whole job also ends loader workers and other ranks, whose loss may
            # be noticed before the flag is.
            if self.signal_number and not isinstance(error, CLLightningError):
                raise Interrupted(self.signal_number) from error
            raise
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT == self.signal_number:
            raise KeyboardInterrupt
        self.signal_number = number
