"""Progress on stderr: live bars on a terminal, and plain lines in a log file."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from cl_lightning.core.errors import escape_controls
from cl_lightning.trainer.tracking.forecast import Outlook

Item = TypeVar("Item")

_SECONDS_BETWEEN_LINES = 30


class ProgressDisplay:
    """Shows the task, the present activity, and the time left in it and in the stream."""

    def __init__(self, enabled: bool, in_stream: bool = True) -> None:
        self._console = Console(
            stderr=True,
            quiet=not enabled,
            markup=False,
            highlight=False,
            # In a notebook, rich would make a display of its own of every line. It would also take
            # the kernel's FORCE_COLOR for a terminal, and fill the cell with bars.
            force_jupyter=False,
            force_terminal=sys.stderr.isatty(),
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
        self._stream_bar = self._bars.add_task("setting up", total=None, left="", visible=in_stream)
        self._activity_bar = self._bars.add_task("", total=None, left="")
        self._task = self._activity = ""
        self._outlook: Outlook | None = None
        self._ends_step = False
        self._done = self._total = 0
        self._step_started = self._started = self._first_done = self._printed = time.monotonic()

    @contextmanager
    def shown(self) -> Iterator[None]:
        # Older versions of rich print an empty line when they stop, even with the bars off.
        with nullcontext() if self._bars.disable else self._bars:
            yield

    def set_task(self, label: str, done: int, total: int, outlook: Outlook) -> None:
        """Begin a step of the plan: name its task, and give what is known of the time left."""
        self._task, self._outlook, self._step_started = label, outlook, time.monotonic()
        self._bars.update(self._stream_bar, description=label, completed=done, total=total)

    def start(self, activity: str, total: int, ends_step: bool = False) -> None:
        """Begin an activity of `total` parts, which may be all that is left of the plan's step."""
        self._ends_step = ends_step
        self._done, self._total, self._started = 0, total, time.monotonic()
        self._bars.reset(self._activity_bar, total=total)
        self.rename(activity)

    def rename(self, activity: str, print_line: bool = True) -> None:
        """Go on with the same activity under a new name, such as its next epoch."""
        self._activity = escape_controls(activity)
        self._show(print_line)
        if print_line:
            self._bars.refresh()

    def advance(self) -> None:
        self._done += 1
        if self._done == 1:
            self._first_done = time.monotonic()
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

    def _seconds_per_part(self, now: float) -> float:
        """The first part counts only while it is alone: it waits for workers and the compiler."""
        if self._done > 1:
            return (now - self._first_done) / (self._done - 1)
        return (self._first_done - self._started) * self._done

    def _show(self, print_line: bool) -> None:
        now = time.monotonic()
        left = stream_left = ""
        seconds = self._seconds_per_part(now) * (self._total - self._done)
        if self._done:
            left = f"{_clock(seconds)} left"
        if (outlook := self._outlook) and (self._done or outlook.complete or outlook.others > 1):
            ends_step = self._ends_step and self._done > 1
            seconds = outlook.seconds_left(now - self._step_started, seconds, ends_step)
            about = "about" if outlook.complete else "at least"
            stream_left = f"{about} {_clock(seconds)} left in the stream"
        self._bars.update(self._stream_bar, left=stream_left)
        self._bars.update(
            self._activity_bar, description=self._activity, completed=self._done, left=left
        )
        if print_line and self._bars.disable:
            self._printed = now
            self.say(" | ".join(x for x in (self._task, self._activity, left, stream_left) if x))


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=max(0, round(seconds))))
