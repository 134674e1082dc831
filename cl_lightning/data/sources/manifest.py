"""CSV manifests, as people and spreadsheets save them."""

import csv
import io
import os
import stat
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from cl_lightning.core.errors import MissingData, UserError, did_you_mean, listing
from cl_lightning.core.text import composed, decode
from cl_lightning.core.tracking import Track, untracked
from cl_lightning.data.catalog import Sample
from cl_lightning.data.sources.rows import Listing, Row, check_rows

COLUMNS = ("path", "label", "split", "task", "domain")
#: The header must be among so many first rows.
HEADER_ROWS = 50

_END = "\uffff"
_EXPECTED = "a CSV file with the columns path and label, and optionally split, task and domain"


def read_manifest(path: Path, track: Track = untracked) -> Listing:
    """List a manifest's images. Its paths start at its own folder."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        kind = MissingData if isinstance(error, FileNotFoundError) else UserError
        raise kind(f"Cannot read {path}: {error.strerror}. Expected: {_EXPECTED}.") from error
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserError(f"{path} is a workbook or an archive. Save it as CSV, or unpack it.")
    text = decode(raw)
    delimiter, header_row, header = _find_header(text, path)
    columns = {name: header.index(name) for name in COLUMNS if name in header}
    records = islice(_closed(_records(f"{text}\n{_END}", delimiter, path), path), header_row, None)
    rows, faults, folder = [], [], str(path.parent)
    for number, cells in track(records, f"listing {path.name}", text.count("\n") + 1):
        if not any(cells) or [x.lower() for x in cells] == header:
            continue
        if any(cells[len(header) :]):
            faults.append((number, f"too many cells. Put quotes around one with {delimiter!r}."))
            continue
        row = {name: cells[index] for name, index in columns.items() if index < len(cells)}
        if any("\n" in cell or "\r" in cell for cell in row.values()):
            faults.append((number, "a cell runs over several lines. Is a quote left open?"))
            continue
        if not (found := _find_file(folder, row.get("path", ""))):
            faults.append((number, f"no file '{row['path']}'" if row.get("path") else "no path"))
            continue
        key, file, identity = found
        sample = Sample(key, file, row.get("label", ""), row.get("domain"))
        rows.append(Row(number, identity, sample, row.get("split"), row.get("task")))
    if faults and not rows:
        number, fault = faults[0]
        raise UserError(
            f"{path} has no row that can be used; row {number}: {fault}. Paths start at {folder}."
        )
    return check_rows(str(path), rows, faults)


def _records(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's trimmed cells with its number, as a spreadsheet counts."""
    number = 0
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for number, cells in enumerate(reader, start=1):
            yield number, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise UserError(f"{path}, row {number + 1}: {error}. Is a quote left open?") from error


def _closed(
    records: Iterator[tuple[int, list[str]]], path: Path
) -> Iterator[tuple[int, list[str]]]:
    """Yield all but the end mark. A quote that is never closed swallows it with all later rows."""
    for number, cells in records:
        if cells and cells[-1].endswith(f"\n{_END}"):
            raise UserError(f"{path}, row {number}: a quote is never closed.")
        if cells != [_END]:
            yield number, cells


def _find_header(text: str, path: Path) -> tuple[str, int, list[str]]:
    """Return the delimiter, the header's row and its names in lower case."""
    widest: list[str] = []
    start = text[: csv.field_size_limit()]
    for delimiter in ",;\t|":
        for number, cells in islice(_records(start, delimiter, path), HEADER_ROWS):
            names = [cell.lower() for cell in cells]
            if "path" in names and "label" in names:
                if twice := [name for name in COLUMNS if names.count(name) > 1]:
                    raise UserError(f"{path} has two columns called '{twice[0]}'.")
                # Passed over as an extra column, a misspelt `split` would train on test images.
                for name in set(COLUMNS) - set(names):
                    if near := [x for x in names if _is_slip(x, name)]:
                        raise UserError(
                            f"{path} has a column '{near[0]}'.{did_you_mean(near[0], [name])} "
                            "If not, give it a name that differs more."
                        )
                return delimiter, number, names
            widest = max(widest, [x[:30] for x in cells if x], key=len)
    found = f" It has: {listing(widest)}." if widest and "".join(widest).isprintable() else ""
    raise UserError(f"{path} has no header with 'path' and 'label'.{found} Expected: {_EXPECTED}.")


def _is_slip(typed: str, name: str) -> bool:
    return typed == f"{name}s" or sorted(typed) == sorted(name)


def _find_file(folder: str, typed: str) -> tuple[str, str, object] | None:
    """Return a file's key, its path, and what all its names and links have in common."""
    slashed = typed.replace("\\", "/")
    spellings = (slashed, typed, composed(slashed), unicodedata.normalize("NFD", slashed))
    for name in spellings:
        file = os.path.join(folder, os.path.expanduser(name))
        try:
            status = os.stat(file)
        except (OSError, ValueError):
            continue
        if stat.S_ISREG(status.st_mode):
            key = composed(os.path.normpath(name).replace(os.sep, "/"))
            # Some network file systems number no files.
            identity = status.st_ino << 64 | status.st_dev if status.st_ino else key
            return key, file, identity
    return None
