"""Errors that the command line prints without a traceback, and helpers that word them."""

import difflib
import math
import re
import signal
from collections.abc import Iterable
from typing import Any, get_args


class CLLightningError(Exception):
    """A failure with a known cause."""

    exit_status = 1
    #: True if every rank raises this error at the same point, so that one message is enough.
    on_all_ranks = False

    def __str__(self) -> str:
        return escape_controls(super().__str__())


class UserError(CLLightningError):
    """A mistake in a config, data set, weight file or checkpoint. The message names the fix."""

    exit_status = 2


class MissingData(UserError):
    """A data set is not where it should be. The message says where to fetch it."""


class StaleRun(UserError):
    """A folder holds a run that the command would not give. Nothing else is wrong with it."""


class RunError(CLLightningError):
    """A run cannot go on. Its last checkpoint is intact."""


class Interrupted(CLLightningError):
    """A signal asked the run to stop."""

    on_all_ranks = True

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_status = 128 + signal_number

    def __str__(self) -> str:
        return f"Stopped by {signal.Signals(self.args[0]).name}. The same command resumes the run."


def out_of_memory(error: BaseException) -> RunError | None:
    """Word Python's or torch's failure to get memory. Return None for any other error."""
    is_of_torch = re.search("allocate memory|out of memory", str(error))
    if not isinstance(error, MemoryError) and not is_of_torch:
        return None
    asked = re.search(r"[Tt]ried to allocate ([\d.]+ \w+)", str(error))
    amount = f" for a further {asked[1]}" if asked else ""
    return RunError(
        f"There is not enough memory{amount}. Lower "
        "data.batch_size, data.image_size or the model's sizes. Any checkpoint is intact."
    )


def escape_controls(text: str) -> str:
    """Spell out the characters that a terminal would act on, other than line breaks and tabs."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)


def did_you_mean(word: str, valid: Iterable[str], prefix: str = "") -> str:
    """Return a sentence with the nearest valid spelling, or nothing if none is near."""
    by_lower_case = {name.lower(): name for name in valid}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean '{prefix}{by_lower_case[nearest[0]]}'?" if nearest else ""


def listing(names: Iterable[object], limit: int = 8) -> str:
    """Join names for a message, cutting a long list short."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def first_line(error: BaseException) -> str:
    """Shorten another library's error to what fits inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__


def check_range(
    name: str,
    value: float | None,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
) -> None:
    """Refuse a number outside its bounds. `None` stands for "not set" and passes."""
    if value is None:
        return
    if not (
        math.isfinite(value)
        and (at_least is None or value >= at_least)
        and (above is None or value > above)
        and (at_most is None or value <= at_most)
        and (below is None or value < below)
    ):
        bounds = {"at least": at_least, "above": above, "at most": at_most, "below": below}
        conditions = [f"{word} {bound}" for word, bound in bounds.items() if bound is not None]
        wanted = " and ".join(conditions)
        raise UserError(f"{name} is {value}, but must be {wanted or 'finite'}.")


def check_choice(name: str, value: str, choices: Any) -> None:
    """Refuse a value that `choices`, a `Literal` type or some names, does not list."""
    valid = get_args(choices) or choices
    if value not in valid:
        hint = did_you_mean(str(value), valid)
        raise UserError(
            f"{name} is '{value}', but must be one of {listing(valid, limit=30)}.{hint}"
        )
