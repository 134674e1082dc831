"""Writes the files of a report, a study or an analysis."""

import json
import logging
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from cl_lightning.core.errors import UserError, listing
from cl_lightning.runs.folder import write_whole, written_beside

logger = logging.getLogger(__name__)

#: Lists the files while they are put in place.
_UNFINISHED = ".unfinished"


def refuse_taken(out: Path, names: Iterable[str]) -> None:
    """Refuse to write over files, other than those that a killed command was putting in place."""
    unfinished = _unfinished(out)
    taken = [name for name in names if (out / name).exists() and name not in unfinished]
    if taken:
        raise UserError(f"{out} holds {listing(taken)}. Add --overwrite to replace them.")


def write_files(out: Path, files: Mapping[str, str | bytes], overwrite: bool) -> None:
    """Write all files beside their places first, so that a full disk replaces none."""
    if not overwrite:
        refuse_taken(out, files)
    try:
        out.mkdir(parents=True, exist_ok=True)
        with ExitStack() as written:
            partials = {}
            for name, content in files.items():
                if isinstance(content, str):
                    content = content.encode(errors="backslashreplace")
                partials[name] = written.enter_context(written_beside(out / name, content))
            write_whole(out / _UNFINISHED, json.dumps(list(files)).encode())
            for name, partial in partials.items():
                partial.replace(out / name)
            (out / _UNFINISHED).unlink()
    except OSError as error:
        raise UserError(f"Cannot write the report to {out}: {error.strerror}.") from error
    logger.info("Wrote %s to %s.", listing(files), out)


def _unfinished(out: Path) -> list[str]:
    try:
        return list(json.loads((out / _UNFINISHED).read_bytes()))
    except (OSError, ValueError):
        return []
