"""What goes to a Weights & Biases run."""

import io
import json
import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from lightning.pytorch.loggers import WandbLogger
from PIL import Image

from cl_lightning.core.errors import first_line
from cl_lightning.runs.folder import write_whole
from cl_lightning.runs.migrations import upgrade_wandb_mark

logger = logging.getLogger(__name__)

STEP = "trainer/global_step"
#: What is plotted against the task, and not against the step.
_BY_TASK = ("accuracy/", "stream/", "readouts/", "class_distance/", "diagnostics/")


@dataclass(frozen=True)
class _Sent:
    """How far a run has logged: the latest step and task, the names there, and its rows in all."""

    step: int = 0
    task: int = 0
    names: Sequence[str] = ()
    rows: int = 0

    @classmethod
    def read(cls, path: Path) -> Self:
        with suppress(OSError, ValueError, TypeError):
            return cls(**upgrade_wandb_mark(json.loads(path.read_bytes())))
        return cls()

    def covers(self, step: int, task: int, name: str) -> bool:
        position, own = (step, task), (self.step, self.task)
        return position < own or (position == own and name in self.names)

    def after_row(self, step: int, task: int, names: Collection[str]) -> "_Sent":
        if (step, task) < (self.step, self.task):  # Lightning's own `log` lags by one step.
            return replace(self, rows=self.rows + 1)
        earlier = self.names if (step, task) == (self.step, self.task) else ()
        return _Sent(step, task, sorted({*earlier, *names}), self.rows + 1)


class StreamWandbLogger(WandbLogger):
    """A `WandbLogger` that sends each row once, and whose failure never ends training.

    Args:
        run: The W&B run.
        folder: The run folder, which remembers what has been sent.
        task: Returns the number of the present task.
        prefix: As in `WandbLogger`.
    """

    def __init__(self, run: Any, folder: Path, task: Callable[[], int], prefix: str = "") -> None:
        super().__init__(save_dir=folder, experiment=run, prefix=prefix)
        self._failed = False
        self._mark = folder / ".wandb-step"
        self._task = task
        self._prefixed = bool(prefix)
        self._defined: set[str] = set()
        self._before = _Sent.read(self._mark)
        self._sent = self._before
        if run.offline and self._sent.rows > run.step:  # It would count its rows from 0 again.
            run.log({}, step=self._sent.rows, commit=False)

    def log_hyperparams(self, params: Any) -> None:
        with self._guarded():
            super().log_hyperparams(params)

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        position = self._sent.step if step is None else step, self._task()
        # A resumed run repeats work whose rows W&B has, and cannot take back.
        new = {name: x for name, x in metrics.items() if not self._before.covers(*position, name)}
        if self._failed or not new:
            return
        with self._guarded():
            self._define_axes(new)
            self._sent = self._sent.after_row(*position, new)
            write_whole(self._mark, json.dumps(asdict(self._sent)).encode())
            super().log_metrics(new, self._sent.step)

    def _define_axes(self, names: Collection[str]) -> None:
        """Define each metric by its name. Of two patterns that match, W&B takes either."""
        for name in () if self._prefixed else names:
            if name.startswith(_BY_TASK) and name not in self._defined and "*" not in name:
                self.experiment.define_metric(name, step_metric="task")
                self._defined.add(name)

    def log_rows(
        self, name: str, columns: Sequence[str], rows: Sequence[Sequence[Any]], step: int
    ) -> None:
        """Log a table."""
        import wandb

        with self._guarded():
            table = wandb.Table(columns=[*columns], data=[[*row] for row in rows])
            self.log_metrics({name: table}, step)

    def log_png(self, name: str, png: bytes, step: int) -> None:
        import wandb

        with self._guarded():
            self.log_metrics({name: wandb.Image(Image.open(io.BytesIO(png)))}, step)

    def log_checkpoint(self, path: Path) -> None:
        """Upload a checkpoint as the artifact model-RUN_ID."""
        if not self._failed:
            with self._guarded():
                self.experiment.log_artifact(path, f"model-{self.experiment.id}", type="model")

    def finish(self, exit_code: int) -> None:
        with self._guarded():
            self.experiment.finish(exit_code=exit_code)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The client passes on the errors of sockets, files and more.
            if not self._failed:
                warn_of_failure(error)
            self._failed = True


def warn_of_failure(error: Exception) -> None:
    logger.warning(
        "W&B has failed (%s). Training goes on without it; metrics.csv has everything.",
        first_line(error),
    )
