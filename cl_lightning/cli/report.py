"""`cl-lightning report`."""

import logging
from pathlib import Path

from cl_lightning.cli.parser import Given
from cl_lightning.reporting.files import write_files
from cl_lightning.reporting.groups import group_runs, warnings_about
from cl_lightning.reporting.report import report_files, report_table
from cl_lightning.reporting.runs import find_runs
from cl_lightning.reporting.tables import as_markdown

logger = logging.getLogger(__name__)


def report(given: Given) -> None:
    groups = group_runs(find_runs([Path(x).expanduser() for x in given["runs"]]))
    warnings = warnings_about(groups)
    if given["out"] is not None:
        out = Path(given["out"]).expanduser()
        write_files(out, report_files(groups, warnings), given["overwrite"])
    for line in warnings:
        logger.warning("%s", line)
    print(as_markdown(report_table(groups), []), end="")
