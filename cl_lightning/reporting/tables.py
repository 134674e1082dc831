"""A table in each format. Names always stay text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from cl_lightning.core.text import no_formula

_LATEX = {
    **{x: "\\" + x for x in "&%$#_{}"},
    **{x: "{" + x + "}" for x in "[]*-`'"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
}
#: Letters beyond ASCII that pdfLaTeX sets without any package.
_ACCENTED = "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿ"


class Entry(NamedTuple):
    """A cell: its text, the number by which it sorts, and whether it is its column's best."""

    text: str
    value: float | None = None
    best: bool = False


class Row(NamedTuple):
    """A label with its cells. A published row was not measured here."""

    label: str
    entries: Sequence[Entry]
    published: bool = False


@dataclass(frozen=True)
class Table:
    """Rows under a header, whose first name is the labels'.

    Attributes:
        above: For each column after the labels, the name of the group of columns that it is in.
        notes: What a reader of the table must know.
    """

    header: Sequence[str]
    rows: Sequence[Row]
    above: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def spans(self) -> list[tuple[str, int]]:
        return [(name, len(list(same))) for name, same in groupby(self.above)]


def number(centre: float | None, spread: float | None = None, digits: int = 2) -> Entry:
    """Return a cell with a mean, and its spread if it has one."""
    if centre is None:
        return Entry("–")
    return Entry(
        f"{centre:.{digits}f}" + ("" if spread is None else f" ± {spread:.{digits}f}"), centre
    )


def as_markdown(table: Table, warnings: Sequence[str]) -> str:
    def escape(text: str) -> str:
        # An underscore within a word means nothing to Markdown.
        return re.sub(r"[\\`*\[\]<>|&$~!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    above = ["", *table.above] if table.above else [""] * len(table.header)
    header = [escape(f"{x} {y}".strip()) for x, y in zip(above, table.header, strict=True)]
    rows = [header, ["---", *["---:"] * (len(header) - 1)]]
    for row in table.rows:
        cells = [f"**{x.text}**" if x.best else x.text for x in row.entries]
        rows.append([escape(row.label) + " †" * row.published, *cells])
    lines = [*map(escape, table.notes), *(f"**Warning:** {escape(x)}" for x in warnings)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + "".join(f"\n{x}\n" for x in lines)


def as_latex(table: Table, warnings: Sequence[str]) -> str:
    """Return a `tabular` that needs no package. Notes and warnings are comments above it."""

    def escape(text: str) -> str:
        known = (x if x.isascii() or x in _ACCENTED else f"(U+{ord(x):04X})" for x in text)
        return "".join(_LATEX.get(x, x) for x in known)

    def cell(entry: Entry) -> str:
        text = entry.text.replace("-", "$-$").replace("±", r"$\pm$").replace("–", "--")
        return rf"\textbf{{{text}}}" if entry.best else text

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    comments = [*table.notes, *(f"Warning: {x}" for x in warnings)]
    lines = ["% " + " ".join(x.split()) for x in comments]
    lines += [r"\begin{tabular}{l" + "r" * (len(table.header) - 1) + "}", r"\hline"]
    if table.above:
        lines.append(
            line(["", *(rf"\multicolumn{{{n}}}{{c}}{{{escape(x)}}}" for x, n in table.spans)])
        )
    lines += [line(map(escape, table.header)), r"\hline"]
    for published, rows in groupby(table.rows, lambda row: row.published):
        mark = r"$^\dagger$" * published
        lines += [*(line([escape(x.label) + mark, *map(cell, x.entries)]) for x in rows), r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    """Return rows of unrounded figures, and of text that no spreadsheet takes for a formula."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [no_formula(x) if isinstance(x, str) else x for x in y] for y in rows
    )
    return text.getvalue()
