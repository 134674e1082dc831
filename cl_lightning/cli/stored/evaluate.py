"""`cl-lightning test`."""

from typing import NamedTuple

from lightning.pytorch import seed_everything

from cl_lightning.cli.parser import Given
from cl_lightning.cli.printing import print_test_results
from cl_lightning.cli.stored.opening import frozen_precision, section
from cl_lightning.core.configured import import_modules
from cl_lightning.core.errors import UserError
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.inference.scored_images import data_to_score
from cl_lightning.methods.bases.method import Method
from cl_lightning.readouts.base import Readout
from cl_lightning.runs.run import Run
from cl_lightning.trainer.inference_trainer import InferenceTrainer
from cl_lightning.trainer.precision import find_device, frozen_for_use


def evaluate(given: Given) -> None:
    run = open_for_scoring(given)
    results = run.trainer.test(run.method, run.data)
    if run.trainer.is_global_zero:
        print_test_results(results)


class Opened(NamedTuple):
    """A stored run, ready to be scored."""

    trainer: InferenceTrainer
    method: Method
    readouts: dict[str, Readout]
    data: TaskStreamDataModule


def open_for_scoring(given: Given) -> Opened:
    """Load `--ckpt_path`, with its own images or those that the flags name."""
    modules = import_modules(given["import"])
    run = Run.open(given["ckpt_path"])
    checkpoint = run.checkpoint
    config = checkpoint["config"]
    seed_everything(config["seed_everything"], verbose=False)  # It may have ordered the tasks.
    method = run.method(given["model.backbone"], modules)
    options, stored = section(given, "trainer"), config["trainer"]
    if "precision" not in options:
        options |= {"precision": stored["precision"], "tf32": bool(stored.get("tf32"))}
    device = find_device(options["accelerator"])
    options["frozen_precision"] = frozen_for_use(frozen_precision(given), device, stored)
    options.setdefault("devices", 1)
    readouts = run.readouts(modules)
    try:
        trainer = InferenceTrainer(**options, readouts={**readouts})
    except ValueError as error:
        raise UserError(str(error)) from error

    data = data_to_score(checkpoint, method, section(given, "data"), modules)
    return Opened(trainer, method, readouts, data)
