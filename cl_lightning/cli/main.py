"""The `cl-lightning` command."""

import gc
import io
import logging
import os
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path

from lightning.pytorch.utilities import rank_zero_only

from cl_lightning.cli.bench import bench
from cl_lightning.cli.evaluate import evaluate
from cl_lightning.cli.export import export
from cl_lightning.cli.extend import extend
from cl_lightning.cli.fit import fit
from cl_lightning.cli.listing import list_bundled
from cl_lightning.cli.predict import predict
from cl_lightning.cli.prepare import prepare
from cl_lightning.cli.report import report
from cl_lightning.core.errors import CLLightningError, Interrupted, UserError, did_you_mean

COMMANDS: dict[str, Callable[[Sequence[str]], None]] = {
    "fit": fit,
    "prepare": prepare,
    "test": evaluate,
    "predict": predict,
    "extend": extend,
    "export": export,
    "report": report,
    "bench": bench,
    "list": list_bundled,
}
_STARTED_BY = "CL_LIGHTNING_STARTED_BY"


class _Notes(logging.Handler):
    """Prints rank 0's notes to whatever `sys.stderr` is now, which the progress bar redirects."""

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(rank_zero_only, "rank", 0) == 0:
            prefix = "warning: " if record.levelno >= logging.WARNING else ""
            print(prefix + record.getMessage(), file=sys.stderr)


def main(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status."""
    notes = logging.getLogger("cl_lightning")
    notes.handlers, notes.propagate = [_Notes()], False
    notes.setLevel(logging.INFO)
    try:
        _dispatch(arguments)
        sys.stdout.flush()
    except CLLightningError as error:
        if error.on_all_ranks and getattr(rank_zero_only, "rank", 0) != 0:
            # Rank 0 reports. If it started this process, a failure here would make Lightning
            # kill it before it can.
            return 0 if os.environ.get(_STARTED_BY) == str(os.getppid()) else error.exit_status
        print(error if isinstance(error, Interrupted) else f"error: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python would flush stdout again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def _dispatch(arguments: Sequence[str]) -> None:
    name = arguments[0] if arguments else "--help"
    if name in COMMANDS:
        COMMANDS[name](arguments[1:])
    elif name == "--version":
        print("cl-lightning", metadata.version("cl-lightning"))
    elif name in ("-h", "--help"):
        print("usage: cl-lightning COMMAND [--help] ...\n")
        for command, function in COMMANDS.items():
            print(f"  {command:<9}{function.__doc__}")
    else:
        hint = did_you_mean(name, COMMANDS)
        raise UserError(f"Unknown command '{name}'; there are: {', '.join(COMMANDS)}.{hint}")


def run() -> None:
    """The entry point."""
    gc.freeze()  # Searching the libraries' objects for garbage would cost seconds, mostly at exit.
    # So that a `class_path` can name a file in the working folder. Last, to shadow nothing.
    sys.path.append(str(Path.cwd()))
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not cost the results.
        sys.stdout.reconfigure(errors="backslashreplace")
    if "LOCAL_RANK" not in os.environ:
        os.environ[_STARTED_BY] = str(os.getpid())
    sys.exit(main(sys.argv[1:]))
