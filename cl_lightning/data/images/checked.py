"""A cache of what is known of image files, so that each is hashed once and decoded once."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cl_lightning.core.locks import taking_turns
from cl_lightning.core.store import CHECKED, VARIABLE, cache_folder, private_folder
from cl_lightning.core.tracking import Track
from cl_lightning.data.images.decoding import FLAT, find_faults

logger = logging.getLogger(__name__)

#: Stands for a file that cannot be looked at, and is never recorded.
_MISSING = 0
#: What decoding a file has shown. A file with a fault stays `_NOT_DECODED`.
_SOUND, _FLAT, _NOT_DECODED = 0, 1, 2
_ENTRY = np.dtype([("stamp", "<u8"), ("content", "<u8"), ("state", "u1")])
_SEAL = 32
#: So many files are hashed without showing progress.
_FEW = 200


class Checked(NamedTuple):
    """What decoding some files has shown, by position.

    Attributes:
        faults: Why a file cannot be read.
        flat: Whether it is a deep image that comes out flat.
    """

    faults: dict[int, str]
    flat: np.ndarray


def hash_files(paths: Sequence[str | Path], root: Path, track: Track) -> list[int]:
    """Return a hash of each file's bytes, or 0 if it has none. Nothing is decoded."""
    with _entries(paths, root, lambda known: known["content"] == 0) as (entries, new):
        for position in track(new, "hashing images", len(new)) if len(new) > _FEW else new:
            entries["content"][position] = _hash(paths[position])
    return entries["content"].tolist()


def check_files(paths: Sequence[str | Path], root: Path, track: Track) -> Checked:
    """Decode those files of `root` that have not passed before."""
    faults = {}
    with _entries(paths, root, lambda known: known["state"] == _NOT_DECODED) as (entries, new):
        if new:
            found = find_faults([paths[position] for position in new])
            for position, fault in zip(new, track(found, "checking images", len(new)), strict=True):
                if fault and fault != FLAT:
                    faults[position] = fault
                else:
                    entries["state"][position] = _FLAT if fault else _SOUND
    return Checked(faults, entries["state"] == _FLAT)


@contextmanager
def _entries(
    paths: Sequence[str | Path], root: Path, lacking: Callable[[np.ndarray], np.ndarray]
) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Give the files' entries and the positions of those `lacking`. Keep what is filled in."""
    record = cache_folder() / CHECKED / hashlib.sha256(os.fsencode(root)).hexdigest()[:32]
    entries = np.zeros(len(paths), _ENTRY)
    entries["stamp"] = np.fromiter(_stamps(paths), np.uint64, len(paths))
    entries["state"] = _NOT_DECODED
    _fill_in(entries, _read(record))
    if not lacking(entries).any():
        yield entries, []
        return
    with ExitStack() as exits:
        # Whoever comes second, another rank or run, waits here and then finds the record.
        with suppress(OSError):
            private_folder(record.parent)
            exits.enter_context(taking_turns(record.with_suffix(".lock")))
        stored = _read(record)
        _fill_in(entries, stored)
        new = np.flatnonzero(lacking(entries)).tolist()
        yield entries, new
        if lacking(entries).sum() < len(new):
            merged = np.concatenate([entries, stored])
            _, first_of_stamp = np.unique(merged["stamp"], return_index=True)
            _write(record, merged[first_of_stamp])


def _fill_in(entries: np.ndarray, stored: np.ndarray) -> None:
    known = np.isin(entries["stamp"], stored["stamp"])
    entries[known] = stored[np.searchsorted(stored["stamp"], entries["stamp"][known])]


def _hash(path: str | Path) -> int:
    # Decoding names a file that cannot be read, with the cause.
    with suppress(OSError, ValueError), open(path, "rb") as file:
        if file.peek(1):
            return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8])
    return 0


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
        _warn_once(record.parent, error.strerror)


@cache
def _warn_once(folder: Path, cause: str | None) -> None:
    logger.warning(
        "The images will be checked again at each start, as %s cannot be written (%s). %s names "
        "another folder.",
        folder,
        cause,
        VARIABLE,
    )
