"""Reads a manifest's file as a table, however people and spreadsheets have saved it."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cl_lightning.core.errors import MissingData, UserError, listing
from cl_lightning.core.text import decode
from cl_lightning.data.sources.manifest_columns import ManifestLayout

#: The header must be among so many first rows.
HEADER_ROWS = 50
MAX_MEGABYTES = 256

_DELIMITERS = ",;\t|"
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_EXPECTED = "a CSV file with the columns path and label, and optionally split, task and domain"


class Header(NamedTuple):
    """A manifest's header. Rows are numbered as a spreadsheet does, from 1."""

    delimiter: str
    row: int
    cells: list[str]


class Table(NamedTuple):
    """The rows below the header by their numbers, without blank ones and repeated headers."""

    header: Header
    rows: dict[int, list[str]]
    encoding: str | None


def read_table(path: Path, layout: ManifestLayout) -> Table:
    """Find the header, and read the trimmed cells of each row below it."""
    text, encoding = decode(_read(path), layout.encoding)
    header = _find_header(text, path, layout)
    lowered_header = [cell.lower() for cell in header.cells]
    rows = {}
    for number, cells in _rows_below(header, text, path):
        if any(cells) and [cell.lower() for cell in cells] != lowered_header:
            rows[number] = cells
    return Table(header, rows, encoding)


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            if file.peek(4).startswith(_WORKBOOK_STARTS):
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


def _cells(lines: io.StringIO, delimiter: str, *, strict: bool) -> Iterator[list[str]]:
    for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict):
        yield [cell.strip() for cell in cells]


def _find_header(text: str, path: Path, layout: ManifestLayout) -> Header:
    start = text[: csv.field_size_limit()]
    candidates = []
    for delimiter in _DELIMITERS:
        # Not strictly, as a title may hold any text, and most of these delimiters are wrong.
        rows = _cells(io.StringIO(start, newline=""), delimiter, strict=False)
        for number, cells in enumerate(islice(rows, HEADER_ROWS), start=1):
            candidates.append(Header(delimiter, number, cells))
    best = max(candidates, key=lambda header: layout.header_rank(header.cells), default=None)
    if best is not None and layout.header_rank(best.cells):
        return best
    widest: list[str] = []
    for candidate in candidates:
        widest = max(widest, [cell[:30] for cell in candidate.cells if cell], key=len)
    found = f" It has: {listing(widest)}." if widest and "".join(widest).isprintable() else ""
    raise UserError(
        f"{path} has no header with '{layout.path_column or 'path'}' and a label.{found} Expected: "
        f"{_EXPECTED}. --data.path_column and --data.label_column name others."
    )


def _rows_below(header: Header, text: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Read strictly, since a quote that is left open would swallow the rows after it."""
    lines = io.StringIO(_without_padding(text, header.delimiter), newline="")
    number = 0
    try:
        for _ in islice(_cells(lines, header.delimiter, strict=False), header.row):
            number += 1
        for cells in _cells(lines, header.delimiter, strict=True):
            number += 1
            yield number, cells
    except csv.Error as error:
        raise UserError(
            f"{path}, row {number + 1}: a quote is never closed, or text follows it ({error}). Put "
            'quotes around the whole cell, and double those inside it: "a 5"" disk".'
        ) from error


def _without_padding(text: str, delimiter: str) -> str:
    """Drop the spaces between a quoted cell and its end, which strict reading would refuse."""
    quoted_cell = r'("(?:[^"]++|"")*+")'
    spaces = " " if delimiter == "\t" else " \t"
    padding = rf"[{spaces}]++(?=[{delimiter}\r\n]|\Z)"
    return re.sub(f"{quoted_cell}(?:{padding})?", r"\1", text)
