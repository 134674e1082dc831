"""What goes to a Weights & Biases run."""

import io
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import WandbLogger
from PIL import Image

from cl_lightning.core.errors import first_line
from cl_lightning.engine.run_folder import write_whole

logger = logging.getLogger(__name__)

STEP = "trainer/global_step"


class StreamWandbLogger(WandbLogger):
    """A `WandbLogger` whose steps never fall, and whose failure never ends training.

    Args:
        run: The W&B run.
        folder: The run folder, which remembers the highest step that has been sent.
        prefix: As in `WandbLogger`.
    """

    def __init__(self, run: Any, folder: Path, prefix: str = "") -> None:
        super().__init__(save_dir=folder, experiment=run, prefix=prefix)
        self._failed = False
        self._mark = folder / ".wandb-step"
        self._resumed_at = 0
        with suppress(OSError, ValueError):
            self._resumed_at = int(self._mark.read_text())
        self._highest = self._resumed_at

    def log_hyperparams(self, params: Any) -> None:
        with self._guarded():
            super().log_hyperparams(params)

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        # A resumed run repeats work whose rows W&B has, and cannot take back.
        if self._failed or (step is not None and step < self._resumed_at):
            return
        with self._guarded():
            if step is not None and step > self._highest:
                self._highest = step
                write_whole(self._mark, str(step).encode())
            super().log_metrics(metrics, self._highest)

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
