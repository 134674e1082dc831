"""`cl-lightning extend`."""

from pathlib import Path
from typing import Any

from cl_lightning.backbone.loading.names import loading_once
from cl_lightning.cli.fit import fit
from cl_lightning.cli.parser import Given
from cl_lightning.config.files import written_config
from cl_lightning.core.configured import describe, import_modules
from cl_lightning.core.settings import Role
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.engine.panel import readouts_from
from cl_lightning.engine.storage.checkpoint import Checkpoint, method_from, read_finished
from cl_lightning.engine.storage.run_config import describe_data, inherited_trainer, keys_with
from cl_lightning.engine.storage.stored_stream import data_arguments


def extend(given: Given) -> None:
    run, modules = Path(given["ckpt_path"]).expanduser().absolute(), import_modules(given["import"])
    own = ("data.root", "data.task_name", "trainer.default_root_dir")
    flags = [f"--{key}={given[key]}" for key in own if given[key] is not None]
    with loading_once():
        base = _settings_of(read_finished(run), run, given["model.backbone"], modules)
        fit(given | {"rest": [*given["rest"], *flags]}, base)


def _settings_of(
    checkpoint: Checkpoint, run: Path, backbone: str | None, modules: list[str]
) -> dict[str, Any]:
    """Return the config that goes on from a run.

    The parser imports whatever a config names, so the stored one passes through the constructors.
    """
    config = checkpoint["config"]
    of_the_old_stream = keys_with(Role.STREAM)
    data = {k: v for k, v in config["data"].items() if f"data.{k}" not in of_the_old_stream}
    placed = TaskStreamDataModule(**data_arguments(data | {"root": run, "extension": True}, ()))
    trainer = inherited_trainer(config, run)
    trainer["readouts"] = describe(readouts_from(checkpoint, modules))
    written = written_config(run)
    name = checkpoint["run_state"].get("experiment") or written.get("experiment")
    if "logger" in written:  # A run that was kept from W&B stays so.
        trainer["logger"] = False
    return {
        **({"experiment": name} if isinstance(name, str) else {}),
        "start_from": str(run),
        "seed_everything": config["seed_everything"],
        "model": describe(method_from(checkpoint, backbone, modules)),
        "data": describe_data(placed) | {"root": None},
        "trainer": trainer,
    }
