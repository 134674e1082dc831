"""What the commands that open a run have in common."""

from typing import Any

from cl_lightning.cli.parser import Given
from cl_lightning.core.configured import import_modules
from cl_lightning.inference.predictor import Predictor


def section(given: Given, name: str) -> dict[str, Any]:
    """Return the flags `--NAME.KEY` that were given, by key."""
    flags = {key: value for key, value in given.items() if value is not None}
    return {k.partition(".")[2]: v for k, v in flags.items() if k.startswith(f"{name}.")}


def frozen_precision(given: Given) -> Any:
    return None if (word := given["trainer.frozen_precision"]) == "null" else word


def predictor_for(given: Given, **options: Any) -> Predictor:
    """Open the run of `--ckpt_path`, for the task of `--task`."""
    own: Given = {
        "backbone": given["model.backbone"],
        "allow_imports": import_modules(given["import"]),
    }
    return Predictor(given["ckpt_path"], given["task"], **own, **options)
