"""The commands and their flags. No library is imported here, so help and refusals come at once."""

from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import NamedTuple

from cl_lightning.cli.parser import CommandParser, ConfigParser, OpenParser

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
    _import(parser, "Allow the checkpoint to name classes of this module, which is then imported.")


def _import(parser: CommandParser, text: str = "Import a module of your own first.") -> None:
    parser.add_argument("--import", action="append", default=[], metavar="MODULE", help=text)


def _old_runs(parser: CommandParser, replaced: str = "the run that the folder holds") -> None:
    add = parser.add_argument
    add("--overwrite", action="store_true", help=f"Replace {replaced}.")
    add(
        "--accept_changed_code", action="store_true", help="Keep runs from before an edit of yours."
    )


def _fit(parser: CommandParser) -> None:
    _import(parser)
    _old_runs(parser)


def _study(parser: CommandParser) -> None:
    parser.epilog = "Further configs and any flag of fit, such as --data.root, go to every run."
    add = parser.add_argument
    text = "A study file, or a bundled one's name."
    add("-c", "--config", required=True, action="append", metavar="STUDY", help=text)
    add("--out", required=True, metavar="FOLDER", help="Gets the runs, the tables and the page.")
    add("--dry_run", action="store_true", help="List the runs and check every config.")
    add("--only", nargs="+", metavar="NAME", help="Keep only these experiments and data sets.")
    add("--executor", metavar="YAML", help="In place of the file's: '{kind: slurm, time: 600}'.")
    _import(parser)
    _old_runs(parser, "runs that were made with other settings, images or code")


def _analyse(parser: CommandParser) -> None:
    _images_of_run(parser)
    add = parser.add_argument
    add("--out", required=True, metavar="FOLDER", help="Gets index.html, classes.csv and plots.")
    add("--photos", action="store_true", help="Put the photos of the worst mistakes on the page.")
    add("--overwrite", action="store_true", help="Replace an earlier analysis.")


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
        raise ArgumentTypeError(f"it is '{word}', but must be true or false")
    return word.lower() == "true"


def _images_of_run(parser: CommandParser) -> None:
    _run(parser)
    add = parser.add_argument
    add("--data.root", metavar="PATH", help="Other labelled images, or where the run's have moved.")
    add("--data.source", choices=OWN_IMAGES, help="Read data.root so, whatever the run read.")
    add("--data.skip_unreadable", type=_truth, metavar="BOOL", help="Leave out broken images.")
    for key in (
        "path_column",
        "label_column",
        "split_column",
        "image_folder",
        "image_suffix",
        "encoding",
    ):
        add(f"--data.{key}", metavar="NAME", help="For a manifest, as in fit.")
    add("--data.strict_manifest", type=_truth, metavar="BOOL", help="For a manifest, as in fit.")
    add("--data.batch_size", type=int, metavar="N", help="The global batch.")
    add("--data.num_workers", type=int, metavar="N", help="Loader processes per device.")
    add("--trainer.accelerator", default="auto", metavar="KIND", help="cpu, gpu, mps or auto.")
    add("--trainer.precision", metavar="KIND", help="By default, the run's.")
    _frozen_precision(parser)


def _test(parser: CommandParser) -> None:
    _images_of_run(parser)
    parser.add_argument("--trainer.devices", default="1", metavar="N", help="Devices per node.")
    parser.add_argument("--trainer.num_nodes", type=int, default=1, metavar="N", help="Nodes.")


def _predict(parser: CommandParser) -> None:
    _run(parser)
    add = parser.add_argument
    add("paths", nargs="+", metavar="IMAGE_OR_FOLDER")
    add("--top_k", type=int, default=1, metavar="K", help="Classes to give for each image.")
    add("--unknown", action="store_true", help="Give no label to an image of no known class.")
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
    _old_runs(parser, "the run that the new folder holds")


def _edit(parser: CommandParser) -> None:
    _run(parser)
    add = parser.add_argument
    add("--remove", action="append", default=[], metavar="NAME", help="Forget a class.")
    text = "Rename a class. If NEW is a known one, the two are merged."
    add("--rename", action="append", default=[], metavar="OLD=NEW", help=text)
    add("--out", required=True, metavar="NEW_RUN", help="The new run folder.")
    add("--overwrite", action="store_true", help="Replace the run that the new folder holds.")


def _export(parser: CommandParser) -> None:
    _run(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="Such as model.onnx.")
    parser.add_argument("--overwrite", action="store_true", help="Replace the file if it exists.")
    text = "Add the output novelty. By default, a calibrated model such as photos has it."
    parser.add_argument("--novelty", action="store_true", default=None, help=text)
    _task(parser)


def _report(parser: CommandParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="A run, or a folder of runs.")
    add("--out", metavar="FOLDER", help="Gets report.md, .tex, .csv, .html, and the curves.")
    add("--overwrite", action="store_true", help="Replace an earlier report.")


def _bench(parser: CommandParser) -> None:
    add, parts = parser.add_argument, ("step", "run", "forward", "study", "flagship")
    add("--json", action="store_true", help="Print all figures as JSON.")
    add("--device", choices=("cpu", "cuda"), help="By default a GPU, if any.")
    add("--size", choices=("cpu", "gpu", "tiny"), help="The workload. By default, the device's.")
    add("--repeats", type=int, default=3, help="Runs of each contender. The study runs once.")
    add("--only", nargs="+", choices=parts, default=parts, help="Time only these parts.")
    add("--no_onednn", action="store_true", help="Multiply with the baseline's library on any CPU.")


def _cache(parser: CommandParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--clear", action="store_true", help="Empty it, which costs only time.")
    add("--drop", metavar="RUN", help="Erase the features of the images that this run has had.")


COMMANDS = {
    "fit": Command(
        "fit:fit",
        "Learn a stream of tasks. The same command again resumes the run, or prints its results.",
        _fit,
        ConfigParser,
    ),
    "study": Command(
        "study:study",
        "Run experiments × data sets × a search × seeds, and write a paper's table. It resumes.",
        _study,
        OpenParser,
    ),
    "prepare": Command(
        "prepare:prepare",
        "Fetch an experiment's weights and data, check its images, and fill the feature store.",
        _fit,
        ConfigParser,
    ),
    "test": Command(
        "stored.evaluate:evaluate",
        "Score a run on the stream that it learned, or on other labelled images.",
        _test,
    ),
    "analyse": Command(
        "stored.analyse:analyse",
        "Explain a finished run: classes, confusions, recency, routing, calibration, mistakes.",
        _analyse,
    ),
    "predict": Command(
        "stored.predict:predict",
        "Classify image files, and all images below folders. Results go to stdout.",
        _predict,
    ),
    "extend": Command(
        "stored.extend:extend",
        "Learn a folder as a run's next task, into a new run folder. The old data may be gone.",
        _extend,
        OpenParser,
    ),
    "edit": Command(
        "stored.edit:edit",
        "Remove, rename or merge a run's classes, into a new run folder. No images are needed.",
        _edit,
    ),
    "export": Command(
        "stored.export:export",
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
