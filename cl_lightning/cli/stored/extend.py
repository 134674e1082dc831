"""`cl-lightning extend`."""

from pathlib import Path
from typing import Any

from cl_lightning.backbone.loading.names import loading_once
from cl_lightning.cli.fit import fit
from cl_lightning.cli.parser import Given
from cl_lightning.core.configured import describe, import_modules
from cl_lightning.core.errors import UserError
from cl_lightning.core.settings import Role, settings_with
from cl_lightning.runs.config import LIGHTNING_SETTINGS, describe_data
from cl_lightning.runs.run import Run
from cl_lightning.runs.stored_stream import extension_arguments
from cl_lightning.trainer.options import Options


def extend(given: Given) -> None:
    path = Path(given["ckpt_path"]).expanduser().absolute()
    modules = import_modules(given["import"])
    own = ("data.root", "data.task_name", "trainer.default_root_dir")
    flags = [f"--{key}={given[key]}" for key in own if given[key] is not None]
    with loading_once():
        base = _settings_of(Run.open(path), path, given["model.backbone"], modules)
        fit(given | {"rest": [*given["rest"], *flags]}, base)


def _settings_of(run: Run, path: Path, backbone: str | None, modules: list[str]) -> dict[str, Any]:
    """Return the config that goes on from a run.

    The parser imports whatever a config names, so the stored one passes through the constructors.
    """
    config = run.config
    trainer = _inherited_trainer(run)
    trainer["readouts"] = describe(run.readouts(modules))
    trainer["logger"] = run.state.uses_wandb is True
    name = run.state.experiment
    return {
        **({"experiment": name} if isinstance(name, str) else {}),
        "start_from": str(path),
        "seed_everything": config["seed_everything"],
        "model": describe(run.method(backbone, modules)),
        "data": describe_data(extension_arguments(config["data"])),
        "trainer": trainer,
    }


def _inherited_trainer(run: Run) -> dict[str, Any]:
    """Return the trainer's settings that go on from a stored config, which is not trusted."""
    keys = (*LIGHTNING_SETTINGS, "check_val_every_n_epoch", *settings_with(Role.SHORTCUT, Options))
    stored = run.config["trainer"]
    trainer = {key: value for key, value in stored.items() if key in keys}
    if not all(isinstance(value, str | int | float | None) for value in trainer.values()):
        raise UserError(f"{run.path} is damaged: its trainer's settings are not plain values.")
    return trainer | {"tf32": bool(stored.get("tf32"))}
