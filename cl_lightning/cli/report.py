"""`cl-lightning report`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cl_lightning.cli.flags import Flag

logger = logging.getLogger(__name__)


def report(
    runs: Annotated[Sequence[str], Flag("A run, or a folder of runs.", "RUN")],
    /,
    out: Annotated[
        str | None, Flag("Gets report.md, .tex, .csv, .html, and the curves.", "FOLDER")
    ] = None,
    overwrite: Annotated[bool, Flag("Replace an earlier report.")] = False,
) -> None:
    """Compare runs: mean ± standard deviation by experiment, as tables and as one web page."""
    from cl_lightning.reporting.files import write_files
    from cl_lightning.reporting.groups import group_runs, warnings_about
    from cl_lightning.reporting.report import report_files, report_table
    from cl_lightning.reporting.runs import find_runs
    from cl_lightning.reporting.tables import as_markdown

    groups = group_runs(find_runs([Path(run).expanduser() for run in runs]))
    warnings = warnings_about(groups)
    if out is not None:
        write_files(Path(out).expanduser(), report_files(groups, warnings), overwrite)
    for line in warnings:
        logger.warning("%s", line)
    print(as_markdown(report_table(groups), []), end="")
