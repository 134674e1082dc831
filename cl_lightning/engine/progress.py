"""Progress on stderr: live bars on a terminal, and plain lines in a log file."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

Item = TypeVar("Item")

_SECONDS_BETWEEN_LINES = 30


class ProgressDisplay:
    """Shows the task, the present activity, and the time left in it and in the stream."""

    def __init__(self, enabled: bool) -> None:
        # In a notebook, rich would make a display of its own of every line.
        self._console = Console(
            stderr=True, quiet=not enabled, markup=False, highlight=False, force_jupyter=False
        )
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[left]}", markup=False),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=not (enabled and self._console.is_terminal),
        )
        self._stream_bar = self._bars.add_task("setting up", total=None, left="")
        self._activity_bar = self._bars.add_task("", total=None, left="")
        self._task = self._activity = ""
        self._stream_ends: float | None = None
        self._done = self._total = 0
        self._started = self._printed = time.monotonic()

    @contextmanager
    def shown(self) -> Iterator[None]:
        with self._bars:
            yield

    def set_task(self, label: str, done: int, total: int, seconds_left: float | None) -> None:
        """Name the present task, and give an estimate for the rest of the stream."""
        self._task = label
        self._stream_ends = None if seconds_left is None else time.monotonic() + seconds_left
        self._bars.update(self._stream_bar, description=label, completed=done, total=total)

    def start(self, activity: str, total: int) -> None:
        """Begin an activity of `total` steps."""
        self._done, self._total, self._started = 0, total, time.monotonic()
        self._bars.reset(self._activity_bar, total=total)
        self.rename(activity)

    def rename(self, activity: str, print_line: bool = True) -> None:
        """Go on with the same activity under a new name, such as its next epoch."""
        self._activity = activity
        self._show(print_line)

    def advance(self) -> None:
        self._done += 1
        self._show(print_line=time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES)

    def track(self, items: Iterable[Item], activity: str, total: int) -> Iterator[Item]:
        """Show a loop as an activity."""
        if total:
            self.start(activity, total)
        for item in items:
            yield item
            self.advance()

    def say(self, line: str) -> None:
        """Print a line that stays."""
        self._console.print(line, soft_wrap=True, emoji=False)

    def _show(self, print_line: bool) -> None:
        now = time.monotonic()
        left = stream_left = ""
        if self._done:
            left = f"{_clock((now - self._started) * (self._total / self._done - 1))} left"
        if self._stream_ends is not None:
            stream_left = f"about {_clock(self._stream_ends - now)} left in the stream"
        self._bars.update(self._stream_bar, left=stream_left)
        self._bars.update(
            self._activity_bar, description=self._activity, completed=self._done, left=left
        )
        if print_line and self._bars.disable:
            self._printed = now
            self.say(" | ".join(x for x in (self._task, self._activity, left, stream_left) if x))


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=max(0, round(seconds))))
