"""Recognises what our commands write, so that it is never read as data."""

import os
import re
from pathlib import Path

#: A method names its pictures itself.
_OF_A_RUN = r".*\.png|wandb"
#: The pictures of each command, by the files that show that it has written into a folder.
_PICTURES = {
    ("config.yaml", "last.ckpt"): _OF_A_RUN,
    ("config.yaml", "results.json", "metrics.csv"): _OF_A_RUN,
    ("index.html", "classes.csv"): (
        r"(class_accuracy|class_confusion|task_confusion|task_recency|routing|calibration)\.png"
    ),
    ("report.html", "report.csv"): r"report-curves\.png",
    ("table.csv", "table.tex"): r"curves(-.*)?\.png",
}
#: A run or a study that has only begun has no pictures, nor has a run that `edit` made.
_SIGNS = (*_PICTURES, (".lock",), (".study",), ("last.ckpt",))


def output_pictures(folder: str | Path) -> re.Pattern[str] | None:
    """Return a pattern for the names of our pictures in a folder, if it holds any output."""
    patterns = [pattern for signs, pattern in _PICTURES.items() if _has_all(folder, signs)]
    return re.compile("|".join(patterns)) if patterns else None


def holds_output(folder: str | Path) -> bool:
    """Tell whether a run, a study, a report or an analysis lies in a folder, or below it."""
    return any(_is_output(below) for below, _, _ in os.walk(folder))


def _is_output(folder: str) -> bool:
    return any(_has_all(folder, signs) for signs in _SIGNS)


def _has_all(folder: str | Path, names: tuple[str, ...]) -> bool:
    return all(os.access(Path(folder, name), os.F_OK) for name in names)
