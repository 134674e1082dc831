"""One Weights & Biases run per stream. It never prompts, and without a key it stays offline."""

import io
import logging
import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import WandbLogger
from PIL import Image

from cl_lightning.core.errors import first_line

logger = logging.getLogger(__name__)

_CONNECT_SECONDS = 30
#: W&B would wait for ever. What it has not sent stays on disk, for `wandb sync`.
_UPLOAD_SECONDS = 60


def start_wandb(folder: Path, run_id: str, experiment: str) -> WandbLogger:
    """Start or resume the stream's run. W&B's own environment variables apply."""
    import wandb  # A second of start-up that other ranks and `--trainer.logger false` are spared.

    def start(offline: bool) -> Any:
        return wandb.init(
            id=run_id,
            name=os.environ.get("WANDB_NAME", folder.name),
            project=os.environ.get("WANDB_PROJECT", "cl-lightning"),
            group=os.environ.get("WANDB_RUN_GROUP", experiment),
            dir=folder,
            mode="offline" if offline else None,
            resume=None if offline else "allow",
            reinit="create_new",
            settings=wandb.Settings(
                silent=True,
                console="off",
                init_timeout=_CONNECT_SECONDS,
                finish_timeout=_UPLOAD_SECONDS,
            ),
        )

    settings = wandb.setup().settings
    reason = "W&B is set to offline" if settings.mode in ("offline", "dryrun") else None
    try:
        if settings.mode == "online" and not _has_key():
            reason = "No W&B API key"
        run = start(offline=reason is not None)
    except wandb.Error as error:
        reason = f"W&B cannot be used online ({first_line(error)})"
        wandb.teardown()  # Frees the run's id, which the failed attempt still holds.
        run = start(offline=True)
    if reason:
        where = shlex.quote(str(folder / "wandb"))
        logger.info("%s: logging offline. To upload: wandb sync %s/offline-run-*", reason, where)
    elif not run.disabled:
        logger.info("Follow the run at %s", run.url)
    run.define_metric("trainer/global_step")
    run.define_metric("*", step_metric="trainer/global_step")
    run.define_metric("task")
    for name in ("accuracy/*", "stream/*", "class_distance/*", "diagnostics/*"):
        run.define_metric(name, step_metric="task")
    return WandbLogger(save_dir=folder, experiment=run)


def stay_offline_without_key() -> None:
    """Keep a user's own `WandbLogger` from prompting for a key."""
    import wandb

    if wandb.setup().settings.mode == "online" and not _has_key():
        wandb.setup(wandb.Settings(mode="offline"))
        logger.info("No W&B API key: logging offline. To upload: wandb sync")


def _has_key() -> bool:
    import wandb

    return wandb.run is not None or wandb.login(prompt=False, verify=False)


def log_table(tracker: WandbLogger, name: str, rows: Mapping[str, list[float]], step: int) -> None:
    """Log a table with a row for each evaluation set, and numbered columns."""
    import wandb

    data = [[key, *row] for key, row in rows.items()]
    table = wandb.Table(columns=["set", *map(str, range(len(data[0]) - 1))], data=data)
    tracker.experiment.log({name: table, "trainer/global_step": step})


def log_matrix(tracker: WandbLogger, results: Mapping[str, Any], png: bytes, step: int) -> None:
    """Log the accuracy matrix as a table and as a picture."""
    import wandb

    names = results["evaluation_sets"]
    rows = [
        [name, *row] for name, row in zip(results["tasks"], results["accuracy_matrix"], strict=True)
    ]
    tracker.experiment.log(
        {
            "accuracy_matrix/table": wandb.Table(columns=["after task", *names], data=rows),
            "accuracy_matrix/picture": wandb.Image(Image.open(io.BytesIO(png))),
            "trainer/global_step": step,
        }
    )


def log_pictures(tracker: WandbLogger, pictures: Mapping[str, bytes], step: int) -> None:
    """Log a method's own pictures."""
    import wandb

    for name, png in pictures.items():
        image = wandb.Image(Image.open(io.BytesIO(png)))
        tracker.experiment.log({f"pictures/{name}": image, "trainer/global_step": step})
