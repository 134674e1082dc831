"""Writes the files of a report, a study or an analysis."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

from cl_lightning.core.errors import UserError, listing
from cl_lightning.runs.folder import write_whole

logger = logging.getLogger(__name__)


def refuse_taken(out: Path, names: Iterable[str]) -> None:
    if taken := [x for x in names if (out / x).exists()]:
        raise UserError(f"{out} holds {listing(taken)}. Add --overwrite to replace them.")


def write_files(out: Path, files: Mapping[str, str | bytes], overwrite: bool) -> None:
    if not overwrite:
        refuse_taken(out, files)
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, x in files.items():
            write_whole(
                out / name, x if isinstance(x, bytes) else x.encode(errors="backslashreplace")
            )
    except OSError as error:
        raise UserError(f"Cannot write the report to {out}: {error.strerror}.") from error
    logger.info("Wrote %s to %s.", listing(files), out)
