"""CSV manifests, as people and spreadsheets save them."""

import csv
import io
import logging
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from cl_lightning.core.errors import MissingData, UserError, listing
from cl_lightning.core.text import composed, decode
from cl_lightning.core.tracking import Track, untracked
from cl_lightning.data.catalog import Sample
from cl_lightning.data.sources.manifest_columns import Columns, ManifestLayout
from cl_lightning.data.sources.manifest_files import Finder
from cl_lightning.data.sources.rows import Listing, Row, check_rows

logger = logging.getLogger(__name__)

#: The header must be among so many first rows.
HEADER_ROWS = 50
MAX_MEGABYTES = 256

#: What spreadsheets and table libraries write for a missing value. "NA" may be a name.
_MISSING = re.compile(r"(?i:#?n/a)|#(REF|VALUE|NULL|NUM|DIV/0)!|#NAME\?|NaN|<NA>|\\N")
#: These may be classes, but are no tasks or domains.
_NO_PART = ("nan", "null", "none", "-", "--", "?")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
#: A zero-width space, a soft hyphen and a byte-order mark.
_INVISIBLE = re.compile("[\u200b\xad\ufeff]")
_END = "\uffff"
_EXPECTED = "a CSV file with the columns path and label, and optionally split, task and domain"


def read_manifest(
    path: Path, track: Track = untracked, layout: ManifestLayout = ManifestLayout()
) -> Listing:
    """List a manifest's images. Its paths start at its own folder."""
    text, encoding = decode(_read(path), layout.encoding)
    delimiter, header_row, header = _find_header(text, path, layout)
    records = islice(_closed(_records(f"{text}\n{_END}", delimiter, path), path), header_row, None)
    repeated = [x.lower() for x in header]
    table = {k: x for k, x in records if any(x) and [y.lower() for y in x] != repeated}
    columns = Columns(path, header, list(table.values()), layout)
    finder = Finder(path, layout, (columns.read(x).get("path", "") for x in table.values()))
    rows, faults = [], []
    for number in track(list(table), f"listing {path.name}", len(table)):
        row = columns.read(cells := table.pop(number))
        if any(cells[len(header) :]):
            faults.append((number, f"too many cells. Put quotes around one with {delimiter!r}."))
        elif any("\n" in cell or "\r" in cell for cell in row.values()):
            faults.append((number, "a cell runs over several lines. Is a quote left open?"))
        elif "labels" in row:
            faults.append((number, f"several labels ({row['labels']}), but an image has one class"))
        elif isinstance(found := finder.find(row.get("path", ""), row.get("split")), str):
            faults.append((number, found))
        else:
            key, file, identity = found
            sample = Sample(key, file, row.get("label", ""), row.get("domain"))
            rows.append(Row(number, identity, sample, row.get("split"), row.get("task")))
    if faults and not rows:
        number, fault = faults[0]
        raise UserError(
            f"{path} has no row that can be used; row {number}: {fault}. Paths start at "
            f"{finder.folder}, or at --data.image_folder."
        )
    if layout.strict_manifest:
        faults += _stray_names(rows)
    names = {y for x in rows for y in (x.sample.class_name, x.sample.domain, x.task) if y}
    guessed = sorted(name for name in names if not name.isascii())
    if guessed and encoding == "windows-1252" and layout.encoding != encoding:
        logger.warning(
            "%s is not Unicode, so it is read as %s: %s. If those names are garbled, give its "
            "encoding, such as --data.encoding windows-1251, or save it as UTF-8.",
            *(path, encoding, listing(guessed, limit=5)),
        )
    return check_rows(str(path), rows, faults)


def _stray_names(rows: Sequence[Row]) -> list[tuple[int, str]]:
    """Find the cells that would become a class, task or domain, although they name none."""
    columns: dict[str, list[str | None]] = {
        "label": [row.sample.class_name for row in rows],
        "task": [row.task for row in rows],
        "domain": [row.sample.domain for row in rows],
    }
    faults = []
    for column, cells in columns.items():
        stray = _faults_of_names(column, [name for name in dict.fromkeys(cells) if name])
        for row, cell in zip(rows, cells, strict=True):
            if cell in stray:
                faults.append((row.number, f"the {column} is {cell!r}, {stray[cell]}"))
    return faults


def _faults_of_names(column: str, names: Sequence[str]) -> dict[str, str]:
    """Say what is wrong with some of a column's distinct values."""
    mostly_numbers = 2 * sum(name.isdecimal() for name in names) > len(names)
    by_look: dict[str, str] = {}
    faults = {}
    for name in names:
        first = by_look.setdefault(composed(" ".join(_INVISIBLE.sub("", name).split())), name)
        if _MISSING.fullmatch(name) or (column != "label" and name.lower() in _NO_PART):
            faults[name] = "which marks a missing value. Fill it in, or remove the row"
        elif _CONTROL.search(name):
            faults[name] = "which holds a control character"
        elif composed(first) != composed(name):
            faults[name] = f"which differs from {first!r} only in spaces or invisible characters"
        elif column == "task" and mostly_numbers and not name.isdecimal():
            faults[name] = "but the other tasks are numbers. Number all of them, or none"
    return faults


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            if file.peek(4).startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                raise UserError(
                    f"{path} is a workbook or an archive. Save it as CSV, or unpack it."
                )
            if path.stat().st_size > MAX_MEGABYTES * 2**20:
                raise UserError(
                    f"data.root leads to {path}, a file of more than the {MAX_MEGABYTES} MB that a "
                    "manifest may have. If it is an archive, unpack it."
                )
            return file.read(MAX_MEGABYTES * 2**20)
    except OSError as error:
        kind = MissingData if isinstance(error, FileNotFoundError) else UserError
        raise kind(f"Cannot read {path}: {error.strerror}. Expected: {_EXPECTED}.") from error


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


def _find_header(text: str, path: Path, layout: ManifestLayout) -> tuple[str, int, list[str]]:
    """Return the delimiter, the header's row and its cells."""
    start = text[: csv.field_size_limit()]
    rows = [(x, *y) for x in ",;\t|" for y in islice(_records(start, x, path), HEADER_ROWS)]
    if rows and layout.header_rank((best := max(rows, key=lambda x: layout.header_rank(x[2])))[2]):
        return best
    widest = max(([y[:30] for y in x[2] if y] for x in rows), key=len, default=[])
    found = f" It has: {listing(widest)}." if widest and "".join(widest).isprintable() else ""
    raise UserError(
        f"{path} has no header with '{layout.path_column or 'path'}' and a label.{found} Expected: "
        f"{_EXPECTED}. --data.path_column and --data.label_column name others."
    )
