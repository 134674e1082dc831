"""The `cl-lightning` command."""

import gc
import io
import logging
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from cl_lightning.cli.commands import COMMANDS
from cl_lightning.cli.fit_help import help_topic, print_fit_help
from cl_lightning.cli.flags import Command
from cl_lightning.core.errors import (
    CLLightningError,
    Interrupted,
    UserError,
    did_you_mean,
    escape_controls,
    out_of_memory,
)

_STARTED_BY = "CL_LIGHTNING_STARTED_BY"


class _StderrHandler(logging.Handler):
    """Prints rank 0's notes to whatever `sys.stderr` is now, which the progress bar redirects."""

    def emit(self, record: logging.LogRecord) -> None:
        if _rank() == 0:
            prefix = "warning: " if record.levelno >= logging.WARNING else ""
            print(prefix + escape_controls(record.getMessage()), file=sys.stderr)


def _rank() -> int:
    lightning = sys.modules.get("lightning.pytorch.utilities")
    return getattr(lightning.rank_zero_only, "rank", 0) if lightning else 0


def main(arguments: Sequence[str], before_torch: Callable[[], None] = lambda: None) -> int:
    """Run a command line, and return its exit status."""
    logger = logging.getLogger("cl_lightning")
    logger.handlers = [_StderrHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    try:
        _dispatch(arguments, before_torch)
        sys.stdout.flush()
    except CLLightningError as error:
        if error.on_all_ranks and _rank() != 0:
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


def _dispatch(arguments: Sequence[str], before_torch: Callable[[], None]) -> None:
    name, *words = arguments or ["--help"]
    if name == "--version":
        print("cl-lightning", import_module("importlib.metadata").version("cl-lightning"))
        return
    if name in ("-h", "--help"):
        print("usage: cl-lightning COMMAND [--help] ...\n")
        for name, function in COMMANDS.items():
            print(f"  {name:<9}{Command(name, function).summary}")
        return
    if name not in COMMANDS:
        hint = did_you_mean(name, COMMANDS)
        raise UserError(f"Unknown command '{name}'; there are: {', '.join(COMMANDS)}.{hint}")

    command = Command(name, COMMANDS[name])
    if name in ("fit", "prepare"):
        if not words:
            raise UserError(f"Give an experiment, as in: cl-lightning {name} --config quickstart")
        topic = help_topic(words)
        if topic is not None:
            print_fit_help(command, topic)
            return
    call = command.parse(words)
    if name != "cache":
        before_torch()
    try:
        call()
    except (MemoryError, RuntimeError) as error:
        memory_error = out_of_memory(error)
        if memory_error:
            raise memory_error from error
        raise


def _tune_process() -> None:
    """Change what holds for the whole process. Only the command may, since it owns that."""
    # Searching the libraries' objects for garbage would cost seconds, at start and exit.
    gc.disable()
    import_module("cl_lightning.trainer.trainer")
    gc.freeze()
    gc.enable()

    from cl_lightning.core.processor import keep_freed_memory

    keep_freed_memory()
    if sys.platform != "win32":
        import multiprocessing

        # From Python 3.14 on, loader workers are forks of a server, and would each import torch.
        multiprocessing.set_forkserver_preload(["cl_lightning.data.loading"])


def run() -> None:
    """The entry point."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not cost the results.
        sys.stdout.reconfigure(errors="backslashreplace")
    if "LOCAL_RANK" not in os.environ:
        os.environ[_STARTED_BY] = str(os.getpid())
    sys.exit(main(sys.argv[1:], _tune_process))
