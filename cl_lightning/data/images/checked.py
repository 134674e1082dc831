"""A record of the image files that have been decoded without fault, so that each is tried once."""

import hashlib
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from cl_lightning.core.store import CHECKED, VARIABLE, cache_folder
from cl_lightning.core.tracking import Track
from cl_lightning.data.images.decoding import find_faults

logger = logging.getLogger(__name__)

#: Stands for a file that cannot be looked at, and is never recorded.
_MISSING = 0


def new_faults(paths: Sequence[str | Path], root: Path, track: Track) -> dict[int, str]:
    """Decode the files of `root` that have not passed before. Return what is wrong, by position."""
    record = cache_folder() / CHECKED / hashlib.sha256(os.fsencode(root)).hexdigest()[:32]
    stamps = np.fromiter(_stamps(paths), np.uint64, len(paths))
    if np.isin(stamps, _read(record)).all():
        return {}
    with ExitStack() as exits:
        # Whoever comes second, another rank or another run, waits here and then finds the record.
        with suppress(OSError, NotImplementedError):
            record.parent.mkdir(parents=True, exist_ok=True)
            exits.enter_context(FileLock(record.with_suffix(".lock")))
        passed = _read(record)
        new = np.flatnonzero(~np.isin(stamps, passed)).tolist()
        found = track(find_faults([paths[x] for x in new]), "checking images", len(new))
        faults = {position: fault for position, fault in zip(new, found, strict=True) if fault}
        if len(faults) < len(new):
            _write(record, np.union1d(passed, np.delete(stamps, list(faults))))
    return faults


def _stamps(paths: Sequence[str | Path]) -> Iterator[int]:
    """Hash what changes whenever a file is written, replaced, or loses its permissions."""
    for path in paths:
        try:
            found = os.stat(path)
        except (OSError, ValueError):
            yield _MISSING
            continue
        facts = ascii((os.fspath(path), found.st_size, found.st_mtime_ns, found.st_ctime_ns))
        yield int.from_bytes(hashlib.blake2b(facts.encode(), digest_size=8).digest())


def _read(record: Path) -> np.ndarray:
    """Return the recorded stamps. A record that is damaged, or half written, only lacks some."""
    try:
        stamps = np.fromfile(record, np.uint64)
    except OSError:
        return np.zeros(0, np.uint64)
    return stamps[stamps != _MISSING]


def _write(record: Path, stamps: np.ndarray) -> None:
    try:
        record.write_bytes(stamps.tobytes())
    except OSError as error:
        logger.warning(
            "The images will be checked again at each start, as %s cannot be written (%s). %s "
            "names another folder.",
            record.parent,
            error.strerror,
            VARIABLE,
        )
