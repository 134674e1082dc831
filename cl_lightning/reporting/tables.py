"""The table of a report, in each format. Names always stay text."""

import csv
import io
import re
from collections.abc import Sequence

from cl_lightning.core.text import no_formula
from cl_lightning.reporting.groups import Group
from cl_lightning.reporting.runs import METRICS

HEADER = (
    "experiment",
    "seeds",
    "final accuracy",
    "cumulative accuracy",
    "forgetting",
    "minutes",
    "stored (M)",
)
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


def table_rows(groups: Sequence[Group]) -> list[tuple[str, list[str]]]:
    """Return each group's label and its numbers as text."""

    def cell(group: Group, name: str, digits: int = 2, unit: float = 1) -> str:
        centre, spread = group.figure(name)
        if centre is None:
            return "–"
        shown = spread is not None and name in METRICS
        return f"{centre / unit:.{digits}f}" + (f" ± {spread:.{digits}f}" if shown else "")

    def numbers(group: Group) -> list[str]:
        costs = cell(group, "minutes", 1), cell(group, "stored_parameters", unit=1e6)
        return [str(len(group.runs)), *(cell(group, name) for name in METRICS), *costs]

    return [(group.label, numbers(group)) for group in groups]


def as_markdown(groups: Sequence[Group], warnings: Sequence[str]) -> str:
    def escape(text: str) -> str:
        # An underscore within a word means nothing to Markdown.
        return re.sub(r"[\\`*\[\]<>|&$~!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    rows = [HEADER, ("---", *["---:"] * (len(HEADER) - 1))]
    rows += [(escape(label), *numbers) for label, numbers in table_rows(groups)]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return table + "".join(f"\n**Warning:** {escape(line)}\n" for line in warnings)


def as_latex(groups: Sequence[Group], warnings: Sequence[str]) -> str:
    """Return a `tabular` that needs no package."""

    def escape(text: str) -> str:
        known = (x if x.isascii() or x in _ACCENTED else f"(U+{ord(x):04X})" for x in text)
        return "".join(_LATEX.get(x, x) for x in known)

    def number(text: str) -> str:
        return text.replace("-", "$-$").replace("±", r"$\pm$").replace("–", "--")

    rows = [HEADER, *((escape(label), *map(number, x)) for label, x in table_rows(groups))]
    head, *body = (" & ".join(row) + r" \\" for row in rows)
    lines = [f"% Warning: {line}" for line in warnings]
    lines += [r"\begin{tabular}{l" + "r" * (len(HEADER) - 1) + "}", r"\hline", head, r"\hline"]
    return "\n".join([*lines, *body, r"\hline", r"\end{tabular}", ""])


def as_csv(groups: Sequence[Group]) -> str:
    """Return the unrounded figures."""
    names, text = (*METRICS, "minutes", "stored_parameters"), io.StringIO()
    writer = csv.writer(text)
    figures = [f"{name}_{part}" for name in names for part in ("mean", "std")]
    writer.writerow(["experiment", "finished", "seeds", *figures])
    for group in groups:
        numbers = [x for name in names for x in group.figure(name)]
        name = no_formula(group.runs[0].experiment)
        writer.writerow([name, str(group.finished).lower(), len(group.runs), *numbers])
    return text.getvalue()
