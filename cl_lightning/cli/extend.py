"""`cl-lightning extend`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cl_lightning.cli.fit import run_fit
from cl_lightning.cli.stored_run import RunParser
from cl_lightning.config.files import read_yaml
from cl_lightning.core.configured import describe
from cl_lightning.core.errors import UserError
from cl_lightning.core.settings import Role
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.engine.panel import readouts_from
from cl_lightning.engine.storage.checkpoint import Checkpoint, method_from, read_finished
from cl_lightning.engine.storage.run_config import describe_data, inherited_trainer, keys_with
from cl_lightning.engine.storage.run_folder import CONFIG
from cl_lightning.engine.storage.stored_stream import data_arguments


def extend(arguments: Sequence[str]) -> None:
    """Learn a folder as the next task of a run, into a new run folder. The old data may be gone."""
    epilog = (
        "Settings are the old run's. Any other flag of fit, such as --model.epochs, changes one."
    )
    parser = RunParser("extend", extend, epilog)
    add = parser.add_argument
    add("--data.root", metavar="PATH", help="The new images: class folders or a manifest.")
    add("--data.task_name", metavar="NAME", help="The new task's name. By default, task-N.")
    add("--trainer.default_root_dir", required=True, metavar="NEW_RUN", help="The new run folder.")
    parsed, rest = parser.parse_known_args(arguments)
    given = vars(parsed)
    run = Path(given["ckpt_path"]).expanduser().absolute()
    base = _settings_of(read_finished(run), run, given["model.backbone"], given["import"])
    own = ("data.root", "data.task_name", "trainer.default_root_dir")
    run_fit([*rest, *(f"--{key}={given[key]}" for key in own if given[key] is not None)], base)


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
    # A run that was kept from W&B stays so.
    with suppress(UserError, KeyError, TypeError):
        if read_yaml((run if run.is_dir() else run.parent) / CONFIG)["trainer"]["logger"] is False:
            trainer["logger"] = False
    return {
        "start_from": str(run),
        "seed_everything": config["seed_everything"],
        "model": describe(method_from(checkpoint, backbone, modules)),
        "data": describe_data(placed) | {"root": None},
        "trainer": trainer,
    }
