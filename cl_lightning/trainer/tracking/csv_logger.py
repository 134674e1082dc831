"""`metrics.csv`: everything that is logged, one value a row."""

import csv
import io
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger

from cl_lightning.core.text import no_formula
from cl_lightning.runs.folder import writing

_HEADER = ("step", "task", "name", "value")


class MetricsFile(Logger):
    """Appends rows, so that new metric names never force a rewrite.

    Args:
        path: The file.
        keep_bytes: Its length at the checkpoint. Later rows are dropped, as their work is redone.
        task: Returns the number of the present task, from 1.
    """

    def __init__(self, path: Path, keep_bytes: int, task: Callable[[], int]) -> None:
        super().__init__()
        self.path = path
        self._task = task
        with writing(path):
            path.touch()
            os.truncate(path, min(keep_bytes, self.size))
        if not self.size:
            self._append([_HEADER])

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        return str(self.path.parent)

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Do nothing: `config.yaml` holds the settings."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        # "epoch" is Lightning's own count over all stages, which restarts with the process.
        rows = [(no_formula(name), value) for name, value in metrics.items() if name != "epoch"]
        self._append([(step, self._task(), *row) for row in rows])

    def _append(self, rows: list[tuple[Any, ...]]) -> None:
        text = io.StringIO()
        csv.writer(text).writerows(rows)
        with writing(self.path), self.path.open("ab") as file:
            file.write(text.getvalue().encode(errors="backslashreplace"))
