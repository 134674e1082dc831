"""`cl-lightning test`."""

import argparse
from collections.abc import Sequence
from typing import Any

from lightning.pytorch import seed_everything

from cl_lightning.cli.printing import print_test_results
from cl_lightning.core.errors import UserError
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.engine.checkpoint import method_from, read_finished
from cl_lightning.engine.trainer import StreamTrainer


def evaluate(arguments: Sequence[str]) -> None:
    """Evaluate a run, or one of its task checkpoints, on the stream that it learned."""
    parser = argparse.ArgumentParser(
        "cl-lightning test", description=evaluate.__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("--ckpt_path", required=True, metavar="RUN", help="A run folder or a checkpoint.")
    add("--data.root", metavar="FOLDER", help="Where the images are now, if they have moved.")
    add("--data.batch_size", type=int, metavar="N", help="The global batch.")
    add("--data.num_workers", type=int, metavar="N", help="Loader processes per device.")
    add("--model.backbone", metavar="NAME", help="Where the weights are now, if they have moved.")
    add("--trainer.accelerator", default="auto", metavar="KIND", help="cpu, gpu, mps or auto.")
    add("--trainer.devices", default="1", metavar="N", help="Devices per node.")
    add("--trainer.num_nodes", type=int, default=1, metavar="N", help="Nodes.")
    add("--trainer.precision", metavar="KIND", help="By default, the run's.")
    add(
        "--import",
        action="append",
        default=[],
        metavar="MODULE",
        help="Allow the checkpoint to name classes of this module, which is then imported.",
    )
    given = {k: v for k, v in vars(parser.parse_args(arguments)).items() if v is not None}

    def section(name: str) -> dict[str, Any]:
        return {k.partition(".")[2]: v for k, v in given.items() if k.startswith(f"{name}.")}

    checkpoint = read_finished(given["ckpt_path"])
    config = checkpoint["config"]
    seed_everything(config["seed_everything"], verbose=False)  # It may have ordered the tasks.
    method = method_from(checkpoint, given.get("model.backbone"), given["import"])
    data = {k: v for k, v in config["data"].items() if k != "augmentation"} | section("data")
    try:
        trainer = StreamTrainer(
            **{"precision": config["trainer"]["precision"]} | section("trainer")
        )
    except ValueError as error:
        raise UserError(str(error)) from error
    results = trainer.test(method, TaskStreamDataModule(**data))
    if trainer.is_global_zero:
        print_test_results(results)
