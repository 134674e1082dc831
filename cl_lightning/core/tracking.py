"""How a long loop shows progress without knowing the display."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

Item = TypeVar("Item")


class Track(Protocol):
    """Wraps a loop, given its label and length."""

    def __call__(self, items: Iterable[Item], activity: str, total: int, /) -> Iterable[Item]: ...


def untracked(items: Iterable[Item], activity: str, total: int) -> Iterable[Item]:
    """Show nothing."""
    return items
