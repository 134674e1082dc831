"""Bytes on disk by key, shared by all of a user's runs. Any fault is only a miss."""

import hashlib
import logging
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import diskcache
from platformdirs import user_cache_path

from cl_lightning.core.errors import first_line

logger = logging.getLogger(__name__)

VARIABLE = "CL_LIGHTNING_CACHE"
#: The parts of `cache_folder`: the feature store, and the records of checked image files.
FEATURES, CHECKED = "features", "checked"
DEFAULT_MEGABYTES = 4096
_SEAL = 16
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
#: No write-ahead log and no memory map, which a network file system cannot share between hosts.
_SQLITE = {"sqlite_journal_mode": "truncate", "sqlite_mmap_size": 0, "sqlite_synchronous": 1}


def cache_folder() -> Path:
    """Return the folder for what can be computed again."""
    return Path(os.environ.get(VARIABLE) or user_cache_path("cl-lightning")).expanduser()


@contextmanager
def cache_in(folder: Path) -> Iterator[None]:
    """Use another cache folder for a while. What Lightning adds to the environment must stay."""
    before, os.environ[VARIABLE] = os.environ.get(VARIABLE, ""), str(folder)
    try:
        yield
    finally:
        os.environ[VARIABLE] = before


class _RawDisk(diskcache.Disk):
    """Reads nothing but bytes from the database. diskcache would unpickle what is marked so."""

    def fetch(self, mode: int, filename: str | None, value: Any, read: bool) -> bytes | None:
        return value if isinstance(value, bytes) else None

    def remove(self, file_path: str) -> None:
        """No entry has a file, so a row that names one is not followed."""


class Store:
    """A database in `folder` that drops its oldest entries beyond `max_bytes`."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder, self.max_bytes = folder, max_bytes
        self._cache: diskcache.Cache | None = None
        self._usable = self._writable = True

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Return those of the entries that are there, and whole."""
        found = {}
        with self._forgiving():
            for key in keys if self._usable else ():
                entry = self._open().get(key) or b""
                if entry[:_SEAL] == _seal(key, entry[_SEAL:]):
                    found[key] = entry[_SEAL:]
        return found

    def write(self, entries: Mapping[bytes, bytes]) -> None:
        if not (entries and self._usable and self._writable):
            return
        with self._forgiving(), self._open().transact():
            for key, value in entries.items():
                self._open().set(key, _seal(key, value) + value)

    def close(self) -> None:
        if self._cache is not None:
            self._cache.close()

    def _open(self) -> diskcache.Cache:
        if self._cache is None:
            limits = {"size_limit": self.max_bytes, "disk_min_file_size": 2**30}
            self._cache = diskcache.Cache(str(self.folder), disk=_RawDisk, **limits, **_SQLITE)
        return self._cache

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, diskcache.Timeout, ValueError, TypeError) as error:
            damaged = getattr(error, "sqlite_errorcode", None) in _DAMAGE
            # After a failed write, as on a full disk, what is there can still be read.
            self._usable = self._cache is not None and self._writable and not damaged
            self._writable = False
            if damaged:
                self.close()
                with suppress(OSError):
                    for file in files_of(self.folder):
                        file.unlink()
            logger.warning(
                "This run keeps no more features in %s (%s), which costs only time. %s",
                self.folder,
                first_line(error),
                "The next starts a new store." if damaged else f"{VARIABLE} names another folder.",
            )


def files_of(folder: Path) -> list[Path]:
    """Return the store's own files. The folder may hold others."""
    return list(folder.glob(f"{diskcache.core.DBNAME}*"))


def count_entries(folder: Path) -> int | None:
    """Return the number of entries, or None if they cannot be read. Nothing is written."""
    database = folder.absolute() / diskcache.core.DBNAME
    if not database.exists():
        return 0
    try:
        connection = sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)
        try:
            return int(connection.execute("SELECT COUNT(*) FROM Cache").fetchone()[0])
        finally:
            connection.close()
    except sqlite3.Error:
        return None


def _seal(key: bytes, value: bytes) -> bytes:
    return hashlib.blake2b(key + value, digest_size=_SEAL).digest()
