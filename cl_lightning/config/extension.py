"""The settings that `extend` takes over from the run that it starts from."""

from pathlib import Path
from typing import Any

from cl_lightning.core.configured import describe
from cl_lightning.core.errors import UserError
from cl_lightning.core.settings import Role, settings_with
from cl_lightning.runs.config import LIGHTNING_SETTINGS, describe_data
from cl_lightning.runs.run import Run
from cl_lightning.runs.stored_stream import extension_arguments
from cl_lightning.trainer.options import Options


def inherited_config(path: Path, backbone: str | None, modules: list[str]) -> dict[str, Any]:
    """Return the config that goes on from the run at `path`.

    The parser imports whatever a config names, so the stored one passes through the constructors.
    """
    run = Run.open(path)
    config = {
        "start_from": str(path),
        "seed_everything": run.config["seed_everything"],
        "data": describe_data(extension_arguments(run.config["data"])),
        "trainer": _inherited_trainer(run, modules),
        "model": describe(run.method(backbone, modules)),
    }
    if isinstance(run.state.experiment, str):
        config["experiment"] = run.state.experiment
    return config


def _inherited_trainer(run: Run, modules: list[str]) -> dict[str, Any]:
    keys = (*LIGHTNING_SETTINGS, "check_val_every_n_epoch", *settings_with(Role.SHORTCUT, Options))
    stored = run.config["trainer"]
    trainer = {key: value for key, value in stored.items() if key in keys}
    if not all(isinstance(value, str | int | float | None) for value in trainer.values()):
        raise UserError(f"{run.path} is damaged: its trainer's settings are not plain values.")
    return trainer | {
        "tf32": bool(stored.get("tf32")),
        "readouts": describe(run.readouts(modules)),
        "logger": run.state.uses_wandb is True,
    }
