"""A record of the image files that have been decoded without fault, so that each is tried once."""

import hashlib
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from cl_lightning.core.store import CHECKED, VARIABLE, cache_folder
from cl_lightning.core.tracking import Track
from cl_lightning.data.images.decoding import FLAT, find_faults

logger = logging.getLogger(__name__)

#: Stands for a file that cannot be looked at, and is never recorded.
_MISSING = 0
_ENTRY = np.dtype([("stamp", "<u8"), ("content", "<u8"), ("flat", "?")])
_SEAL = 32


class Checked(NamedTuple):
    """What was found of some files, by position.

    Attributes:
        faults: Why a file cannot be read.
        contents: A hash of each file's bytes, or 0 if it has a fault.
        flat: Whether it is a deep image that comes out flat.
    """

    faults: dict[int, str]
    contents: np.ndarray
    flat: np.ndarray


def check_files(paths: Sequence[str | Path], root: Path, track: Track) -> Checked:
    """Decode and hash those files of `root` that have not passed before."""
    record = cache_folder() / CHECKED / hashlib.sha256(os.fsencode(root)).hexdigest()[:32]
    entries, faults = np.zeros(len(paths), _ENTRY), {}
    entries["stamp"] = np.fromiter(_stamps(paths), np.uint64, len(paths))
    if _fill_in(entries, _read(record)):
        with ExitStack() as exits:
            # Whoever comes second, another rank or run, waits here and then finds the record.
            with suppress(OSError, NotImplementedError):
                record.parent.mkdir(parents=True, exist_ok=True)
                exits.enter_context(FileLock(record.with_suffix(".lock")))
            new = _fill_in(entries, passed := _read(record))
            found = track(find_faults([paths[x] for x in new]), "checking images", len(new))
            for position, fault in zip(new, found, strict=True):
                if fault and fault != FLAT:
                    faults[position] = fault
                else:
                    entries[position] = (
                        entries["stamp"][position],
                        _hash(paths[position]),
                        bool(fault),
                    )
            if len(faults) < len(new):
                _write(record, np.union1d(passed, entries[entries["content"] > 0]))
    return Checked(faults, entries["content"], entries["flat"])


def _fill_in(entries: np.ndarray, passed: np.ndarray) -> list[int]:
    """Copy what is recorded of the entries. Return the positions of the others."""
    known = np.isin(entries["stamp"], passed["stamp"])
    entries[known] = passed[np.searchsorted(passed["stamp"], entries["stamp"][known])]
    return np.flatnonzero(~known).tolist()


def _hash(path: str | Path) -> int:
    with open(path, "rb") as file:
        return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8])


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
    """Return the entries, sorted by stamp. A damaged or half-written record has none."""
    with suppress(OSError):
        stored = record.read_bytes()
        if stored[:_SEAL] == hashlib.sha256(entries := stored[_SEAL:]).digest():
            return np.frombuffer(entries, _ENTRY)
    return np.zeros(0, _ENTRY)


def _write(record: Path, entries: np.ndarray) -> None:
    stored = entries[entries["stamp"] != _MISSING].tobytes()
    try:
        record.write_bytes(hashlib.sha256(stored).digest() + stored)
    except OSError as error:
        logger.warning(
            "The images will be checked again at each start, as %s cannot be written (%s). %s "
            "names another folder.",
            record.parent,
            error.strerror,
            VARIABLE,
        )
