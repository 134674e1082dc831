"""One Weights & Biases run per stream. It never prompts, and without a key it stays offline."""

import logging
import os
import shlex
from pathlib import Path
from typing import Any

from cl_lightning.core.errors import first_line
from cl_lightning.trainer.tracking.wandb_logger import STEP

logger = logging.getLogger(__name__)

_CONNECT_SECONDS = 30
#: W&B would wait for ever. What it has not sent stays on disk, for `wandb sync`.
_UPLOAD_SECONDS = 60


def start_wandb(folder: Path, run_id: str, experiment: str) -> Any:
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
            resume="allow",  # Offline, this tells `wandb sync` to append the part to the others.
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
    run.define_metric(STEP)
    run.define_metric("*", step_metric=STEP)
    run.define_metric("task")
    return run


def sweep_trial() -> str | None:
    """Return the run's id if `wandb agent` has started this process."""
    return os.environ.get("WANDB_RUN_ID") if os.environ.get("WANDB_SWEEP_ID") else None


def stay_offline_without_key() -> None:
    """Keep a user's own `WandbLogger` from prompting for a key."""
    import wandb

    if wandb.setup().settings.mode == "online" and not _has_key():
        wandb.setup(wandb.Settings(mode="offline"))
        logger.info("No W&B API key: logging offline. To upload: wandb sync")


def _has_key() -> bool:
    import wandb

    return wandb.run is not None or wandb.login(prompt=False, verify=False)
