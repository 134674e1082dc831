"""`cl-lightning report`."""

import logging
from pathlib import Path

from cl_lightning.cli.parser import Given
from cl_lightning.core.errors import UserError, listing
from cl_lightning.engine.storage.run_folder import write_whole
from cl_lightning.reporting.groups import group_runs, warnings_about
from cl_lightning.reporting.page import as_page
from cl_lightning.reporting.runs import find_runs
from cl_lightning.reporting.tables import as_csv, as_latex, as_markdown

logger = logging.getLogger(__name__)

_FILES = ("report.md", "report.tex", "report.csv", "report.html")


def report(given: Given) -> None:
    groups = group_runs(find_runs([Path(x).expanduser() for x in given["runs"]]))
    warnings = warnings_about(groups)
    if given["out"] is not None:
        out = Path(given["out"]).expanduser()
        if not given["overwrite"] and (taken := [x for x in _FILES if (out / x).exists()]):
            raise UserError(f"{out} holds {listing(taken)}. Add --overwrite to replace them.")
        tables = as_markdown(groups, warnings), as_latex(groups, warnings), as_csv(groups)
        texts = *tables, as_page(groups, warnings)
        try:
            out.mkdir(parents=True, exist_ok=True)
            for name, text in zip(_FILES, texts, strict=True):
                write_whole(out / name, text.encode(errors="backslashreplace"))
        except OSError as error:
            raise UserError(f"Cannot write the report to {out}: {error.strerror}.") from error
        logger.info("Wrote %s to %s.", listing(_FILES), out)
    for line in warnings:
        logger.warning("%s", line)
    print(as_markdown(groups, []), end="")
