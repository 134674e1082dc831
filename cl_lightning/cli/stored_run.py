"""What the commands that open a run have in common."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

from cl_lightning.cli.parser import CommandParser
from cl_lightning.core.errors import UserError, first_line
from cl_lightning.inference.predictor import Predictor


class RunParser(CommandParser):
    """Parses `--ckpt_path`, and what is needed to load it."""

    def __init__(self, name: str, command: Callable[..., None], epilog: str | None = None) -> None:
        super().__init__(name, command, epilog)
        add = self.add_argument
        add("--ckpt_path", required=True, metavar="RUN", help="A run folder or a checkpoint.")
        add(
            "--model.backbone",
            metavar="NAME",
            help="Where the weights are now, if they have moved.",
        )
        add(
            "--import",
            action="append",
            default=[],
            type=_imported,
            metavar="MODULE",
            help="Allow the checkpoint to name classes of this module, which is then imported.",
        )

    def add_task(self) -> None:
        self.add_argument("--task", metavar="NAME", help="The task, in a task-incremental run.")


def section(given: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Return the flags `--NAME.KEY` that were given, by key."""
    flags = {key: value for key, value in given.items() if value is not None}
    return {k.partition(".")[2]: v for k, v in flags.items() if k.startswith(f"{name}.")}


def _imported(module: str) -> str:
    try:
        importlib.import_module(module)
    except (ImportError, TypeError, ValueError) as error:
        raise UserError(
            f"Cannot import '{module}': {first_line(error)}. Give a module in the working folder "
            "or on PYTHONPATH, without '.py'."
        ) from error
    return module


def predictor_for(given: Mapping[str, Any], **options: Any) -> Predictor:
    """Open the run that a `RunParser` with `add_task` was given."""
    own = {"backbone": given["model.backbone"], "allow_imports": given["import"]}
    return Predictor(given["ckpt_path"], given["task"], **own, **options)
