"""The commands and their flags. No library is imported here, so help and refusals come at once."""

from collections.abc import Callable
from typing import NamedTuple

from cl_lightning.cli.parser import CommandParser, ConfigParser, ExtendParser
from cl_lightning.core.errors import UserError

OWN_IMAGES = ("folder", "manifest")


class Command(NamedTuple):
    """A subcommand.

    Attributes:
        function: MODULE:NAME in this folder. It takes what the parser has read.
        computes: Whether it needs torch and the other large libraries.
    """

    function: str
    summary: str
    add_flags: Callable[[CommandParser], None] = lambda _: None
    parser: type[CommandParser] = CommandParser
    computes: bool = True


def _run(parser: CommandParser) -> None:
    add = parser.add_argument
    add("--ckpt_path", required=True, metavar="RUN", help="A run folder or a checkpoint.")
    add("--model.backbone", metavar="NAME", help="Where the weights are now, if they have moved.")
    text = "Allow the checkpoint to name classes of this module, which is then imported."
    add("--import", action="append", default=[], metavar="MODULE", help=text)


def _task(parser: CommandParser) -> None:
    parser.add_argument("--task", metavar="NAME", help="The task, in a task-incremental run.")


def _frozen_precision(parser: CommandParser) -> None:
    parser.add_argument(
        "--trainer.frozen_precision",
        choices=("run", "auto", "bf16", "int8", "null"),
        default="run",
        help="The backbone's arithmetic. By default, the run's if the device has it.",
    )


def _truth(word: str) -> bool:
    if word.lower() not in ("true", "false"):
        raise UserError(f"data.skip_unreadable is '{word}', but must be true or false.")
    return word.lower() == "true"


def _test(parser: CommandParser) -> None:
    _run(parser)
    add = parser.add_argument
    add("--data.root", metavar="PATH", help="Other labelled images, or where the run's have moved.")
    add("--data.source", choices=OWN_IMAGES, help="Read data.root so, whatever the run read.")
    add("--data.skip_unreadable", type=_truth, metavar="BOOL", help="Leave out broken images.")
    add("--data.batch_size", type=int, metavar="N", help="The global batch.")
    add("--data.num_workers", type=int, metavar="N", help="Loader processes per device.")
    add("--trainer.accelerator", default="auto", metavar="KIND", help="cpu, gpu, mps or auto.")
    add("--trainer.devices", default="1", metavar="N", help="Devices per node.")
    add("--trainer.num_nodes", type=int, default=1, metavar="N", help="Nodes.")
    add("--trainer.precision", metavar="KIND", help="By default, the run's.")
    _frozen_precision(parser)


def _predict(parser: CommandParser) -> None:
    _run(parser)
    add = parser.add_argument
    add("paths", nargs="+", metavar="IMAGE_OR_FOLDER")
    add("--top_k", type=int, default=1, metavar="K", help="Classes to give for each image.")
    add("--format", choices=("csv", "jsonl"), default="csv", help="CSV, or JSON Lines.")
    _task(parser)
    add("--data.batch_size", type=int, default=32, metavar="N", help="Images per pass.")
    add("--trainer.accelerator", choices=("auto", "cpu", "gpu", "cuda", "mps"), default="auto")
    _frozen_precision(parser)


def _extend(parser: CommandParser) -> None:
    parser.epilog = (
        "Settings are the old run's. Any other flag of fit, such as --model.epochs, changes one."
    )
    _run(parser)
    add = parser.add_argument
    add("--data.root", metavar="PATH", help="The new images: class folders or a manifest.")
    add("--data.task_name", metavar="NAME", help="The new task's name. By default, task-N.")
    add("--trainer.default_root_dir", required=True, metavar="NEW_RUN", help="The new run folder.")


def _export(parser: CommandParser) -> None:
    _run(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="Such as model.onnx.")
    parser.add_argument("--overwrite", action="store_true", help="Replace the file if it exists.")
    _task(parser)


def _report(parser: CommandParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="A run, or a folder of runs.")
    add("--out", metavar="FOLDER", help="Where to write report.md, .tex, .csv and .html.")
    add("--overwrite", action="store_true", help="Replace an earlier report.")


def _bench(parser: CommandParser) -> None:
    add, parts = parser.add_argument, ("step", "run", "forward", "study")
    add("--json", action="store_true", help="Print all figures as JSON.")
    add("--device", choices=("cpu", "cuda"), help="By default a GPU, if any.")
    add("--size", choices=("cpu", "gpu", "tiny"), help="The workload. By default, the device's.")
    add("--repeats", type=int, default=3, help="Runs of each contender. The study runs once.")
    add("--only", nargs="+", choices=parts, default=parts, help="Time only these parts.")
    add("--no_onednn", action="store_true", help="Multiply with the baseline's library on any CPU.")


def _cache(parser: CommandParser) -> None:
    parser.add_argument("--clear", action="store_true", help="Empty it, which costs only time.")


COMMANDS = {
    "fit": Command(
        "fit:fit",
        "Learn a stream of tasks. The same command again resumes the run, or prints its results.",
        parser=ConfigParser,
    ),
    "prepare": Command(
        "prepare:prepare",
        "Fetch an experiment's weights and data, check its images, and fill the feature store.",
        parser=ConfigParser,
    ),
    "test": Command(
        "evaluate:evaluate",
        "Score a run on the stream that it learned, or on other labelled images.",
        _test,
    ),
    "predict": Command(
        "predict:predict",
        "Classify image files, and all images below folders. Results go to stdout.",
        _predict,
    ),
    "extend": Command(
        "extend:extend",
        "Learn a folder as a run's next task, into a new run folder. The old data may be gone.",
        _extend,
        ExtendParser,
    ),
    "export": Command(
        "export:export",
        "Write a run as one ONNX file, with normalisation, routing and class names inside.",
        _export,
    ),
    "report": Command(
        "report:report",
        "Compare runs: mean ± standard deviation by experiment, as tables and as one web page.",
        _report,
    ),
    "bench": Command(
        "bench:bench",
        "Time this package beside the usual way of doing the same work. Nothing is downloaded.",
        _bench,
    ),
    "cache": Command(
        "cache:cache", "Show the stored features, and where they are.", _cache, computes=False
    ),
    "list": Command(
        "listing:list_bundled",
        "List the bundled configs, the methods and the backbone presets.",
        computes=False,
    ),
}
