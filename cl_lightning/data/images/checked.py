"""Caches what is known of image files, so that each is hashed once and decoded once."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cl_lightning.core.locks import taking_turns
from cl_lightning.core.store import CHECKED, Store, cache_folder, private_folder
from cl_lightning.core.tracking import Track
from cl_lightning.data.images.decoding import inspect_files

#: What is known of a file. The store holds one array of these for each root, sorted by stamp.
#: A file with a fault is never marked as `decoded`.
_ENTRY = np.dtype(
    [("stamp", "<u8"), ("content", "<u8"), ("decoded", "?"), ("flat", "?"), ("white", "u1")]
)
#: The stamp of a file that cannot be looked at. It is never stored.
_MISSING = 0
_MAX_BYTES = 512 * 2**20
#: So many files are hashed without showing progress.
_FEW = 200


class Checked(NamedTuple):
    """What decoding some files has shown, by position. The fields are those of `Inspection`."""

    faults: dict[int, str]
    flat: np.ndarray
    white: np.ndarray


def hash_files(paths: Sequence[str | Path], root: Path, track: Track) -> list[int]:
    """Return a hash of each file's bytes, or 0 if it has none. Nothing is decoded."""
    with _entries(paths, root, lambda known: known["content"] == 0) as (entries, new):
        positions = track(new, "hashing images", len(new)) if len(new) > _FEW else new
        for position in positions:
            entries["content"][position] = _hash(paths[position])
    return entries["content"].tolist()


def check_files(paths: Sequence[str | Path], root: Path, track: Track) -> Checked:
    """Decode those files of `root` that have not passed before."""
    faults = {}
    with _entries(paths, root, lambda known: ~known["decoded"]) as (entries, new):
        if new:
            inspections = inspect_files([paths[position] for position in new])
            tracked = track(inspections, "checking images", len(new))
            for position, inspection in zip(new, tracked, strict=True):
                if inspection.fault:
                    faults[position] = inspection.fault
                else:
                    entries["decoded"][position] = True
                    entries["flat"][position] = inspection.flat
                    entries["white"][position] = inspection.white
    return Checked(faults, entries["flat"], entries["white"])


@contextmanager
def _entries(
    paths: Sequence[str | Path], root: Path, lacking: Callable[[np.ndarray], np.ndarray]
) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Give the files' entries and the positions of those `lacking`. Store what is filled in."""
    store = _store(cache_folder() / CHECKED)
    name = hashlib.sha256(os.fsencode(root)).hexdigest()[:32]
    entries = np.zeros(len(paths), _ENTRY)
    entries["stamp"] = np.fromiter(_stamps(paths), np.uint64, len(paths))
    _fill_in(entries, _read(store, name))
    if not lacking(entries).any():
        yield entries, []
        return
    with ExitStack() as exits:
        # Whoever comes second, another rank or run, waits here and then finds the entries.
        with suppress(OSError):
            exits.enter_context(taking_turns(private_folder(store.folder) / f"{name}.lock"))
        stored = _read(store, name)
        _fill_in(entries, stored)
        new = np.flatnonzero(lacking(entries)).tolist()
        yield entries, new
        if lacking(entries).sum() < len(new):
            _write(store, name, np.concatenate([entries, stored]))


@cache
def _store(folder: Path) -> Store:
    """One for each process, so that a folder that cannot be written is named once."""
    return Store(folder, _MAX_BYTES, holds="checks of images")


def _read(store: Store, name: str) -> np.ndarray:
    key = name.encode()
    with closing(store):
        return np.frombuffer(store.read([key]).get(key, b""), _ENTRY)


def _write(store: Store, name: str, entries: np.ndarray) -> None:
    """Store the first entry of each stamp."""
    entries = entries[entries["stamp"] != _MISSING]
    _, first_of_stamp = np.unique(entries["stamp"], return_index=True)
    with closing(store):
        store.write({name.encode(): entries[first_of_stamp].tobytes()})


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
            status = os.stat(path)
        except (OSError, ValueError):
            yield _MISSING
            continue
        facts = ascii((os.fspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        yield int.from_bytes(hashlib.blake2b(facts.encode(), digest_size=8).digest())
