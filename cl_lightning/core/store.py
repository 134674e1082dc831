"""Bytes on disk by key, shared by all of a user's runs. Any fault is only a miss."""

import hashlib
import logging
import math
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from cl_lightning.core.errors import RunError, first_line

logger = logging.getLogger(__name__)

VARIABLE = "CL_LIGHTNING_CACHE"
#: The parts of `cache_folder`: the feature store, and the records of checked image files.
FEATURES, CHECKED = "features", "checked"
DEFAULT_MEGABYTES = 4096
_SEAL = 16
_KEY_HASH = 20
_DATABASE = "cache.db"
_LAYOUT = 1
#: With our few statements, a plain error means that the table is not as we made it.
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
#: No write-ahead log, which a network file system cannot share between hosts. What is deleted is
#: overwritten.
_SQLITE_SETTINGS = ("journal_mode = truncate", "synchronous = normal", "secure_delete = on")
#: A store that another process holds for longer is given up, as computing is then the quicker way.
_PATIENCE_SECONDS = 5


def cache_folder() -> Path:
    """Return the folder for what can be computed again."""
    return Path(os.environ.get(VARIABLE) or user_cache_path("cl-lightning")).expanduser()


def private_folder(folder: Path) -> Path:
    """Make a folder that only its owner can enter. A feature can betray its photo."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder


def image_hash(content: int, pixels: str) -> str:
    """Name an image by the hash of its file, which `drop_images` takes, and that of its pixels."""
    return f"{content:016x}:{pixels}"


def feature_key(image: str, model: str) -> bytes:
    """Return the key of the feature that a model gives the image of this `image_hash`."""
    content = image.partition(":")[0]
    return content.encode() + hashlib.sha256(f"{model}{image}".encode()).digest()[:_KEY_HASH]


@contextmanager
def cache_in(folder: Path) -> Iterator[None]:
    """Use another cache folder for a while. What Lightning adds to the environment must stay."""
    before, os.environ[VARIABLE] = os.environ.get(VARIABLE, ""), str(folder)
    try:
        yield
    finally:
        os.environ[VARIABLE] = before


class Store:
    """An SQLite database in `folder` that drops its oldest entries beyond `max_bytes`.

    `holds` names the entries in a warning.
    """

    def __init__(self, folder: Path, max_bytes: int, holds: str = "features") -> None:
        self.folder, self.max_bytes, self._holds = folder, max_bytes, holds
        self._database: sqlite3.Connection | None = None
        self._usable = self._writable = True

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Return those of the entries that are there, and whole."""
        found: dict[bytes, bytes] = {}
        if not self._usable:
            return found
        with self._forgiving(), self._open() as database:
            database.execute("BEGIN")  # One lock for all keys, which a network file system needs.
            for key in keys:
                query = "SELECT CAST(value AS BLOB) FROM entries WHERE key = ?"
                [entry] = database.execute(query, [key]).fetchone() or [b""]
                if entry[:_SEAL] == _seal(key, entry[_SEAL:]):
                    found[key] = entry[_SEAL:]
        return found

    def write(self, entries: Mapping[bytes, bytes]) -> None:
        if not (entries and self._usable and self._writable):
            return
        rows = [(key, _seal(key, value) + value) for key, value in entries.items()]
        with self._forgiving(), self._open() as database:
            database.execute("BEGIN IMMEDIATE")
            database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", rows)
            excess = _pragma(database, "page_count") * _pragma(database, "page_size")
            excess -= self.max_bytes
            if excess > 0:
                oldest = "SELECT rowid FROM entries ORDER BY rowid LIMIT ?"
                count = math.ceil(excess / len(rows[0][1]))
                database.execute(f"DELETE FROM entries WHERE rowid IN ({oldest})", [count])

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
            self._database = None

    def _open(self) -> sqlite3.Connection:
        if self._database is None:
            self._database = _connect(self.folder)
        return self._database

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            damaged = getattr(error, "sqlite_errorcode", None) in _DAMAGE
            # After a failed write, as on a full disk, what is there can still be read.
            self._usable = self._database is not None and self._writable and not damaged
            self._writable = False
            if damaged:
                self.close()
                with suppress(OSError):
                    for file in files_of(self.folder):
                        file.unlink()
            logger.warning(
                "This run keeps no more %s in %s (%s), which costs only time. %s",
                self._holds,
                self.folder,
                first_line(error),
                "The next starts a new store." if damaged else f"{VARIABLE} names another folder.",
            )


def files_of(folder: Path) -> list[Path]:
    """Return the store's own files. The folder may hold others."""
    return list(folder.glob(f"{_DATABASE}*"))


def count_entries(folder: Path) -> int | None:
    """Return the number of entries, or None if they cannot be read. Nothing is written."""
    file = folder.absolute() / _DATABASE
    if not file.exists():
        return 0
    try:
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as database:
            return int(database.execute("SELECT COUNT(*) FROM entries").fetchone()[0])
    except sqlite3.Error:
        return None


def drop_images(folder: Path, contents: Iterable[int]) -> int:
    """Erase all features of the files with these hashes, and return how many there were."""
    starts = (feature_key(image_hash(content, ""), "")[:-_KEY_HASH] for content in contents)
    spans = ((start, start + b"\xff" * _KEY_HASH) for start in starts)
    try:
        if not (folder / _DATABASE).exists():
            return 0
        with closing(_connect(folder)) as database, database:
            database.execute("BEGIN IMMEDIATE")
            statement = "DELETE FROM entries WHERE key BETWEEN ? AND ?"
            return max(database.executemany(statement, spans).rowcount, 0)
    except (OSError, sqlite3.Error) as error:
        raise RunError(
            f"No feature was dropped from {folder} ({first_line(error)}). Try again when no run "
            "uses it, or empty it with `cl-lightning cache --clear`."
        ) from error


def _connect(folder: Path) -> sqlite3.Connection:
    file = private_folder(folder) / _DATABASE
    database = sqlite3.connect(file, _PATIENCE_SECONDS, isolation_level=None)
    try:
        file.chmod(0o600)
        for setting in _SQLITE_SETTINGS:
            database.execute(f"PRAGMA {setting}")
        if _pragma(database, "user_version") != _LAYOUT:
            _lay_out(database)
    except BaseException:
        database.close()
        raise
    return database


def _lay_out(database: sqlite3.Connection) -> None:
    """Make the table. What lies there in another layout could be neither found nor dropped."""
    database.execute("PRAGMA auto_vacuum = FULL")
    with database:
        database.execute("BEGIN IMMEDIATE")
        if _pragma(database, "user_version") == _LAYOUT:
            return  # Another process was the first.
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        for [name] in tables:
            database.execute(f'DROP TABLE "{name}"')
        database.execute("CREATE TABLE entries (key BLOB PRIMARY KEY, value BLOB NOT NULL)")
        database.execute(f"PRAGMA user_version = {_LAYOUT}")


def _pragma(database: sqlite3.Connection, name: str) -> int:
    return int(database.execute(f"PRAGMA {name}").fetchone()[0])


def _seal(key: bytes, value: bytes) -> bytes:
    return hashlib.blake2b(key + value, digest_size=_SEAL).digest()
