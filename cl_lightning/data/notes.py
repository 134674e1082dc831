"""The notes that reading a source gives."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_notes() -> Iterator[None]:
    """Drop them, for a source that has been read before."""
    notes = logging.getLogger("cl_lightning.data")
    level = notes.level
    notes.setLevel(logging.ERROR)
    try:
        yield
    finally:
        notes.setLevel(level)
