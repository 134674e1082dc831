"""The `cl-lightning` command."""

import gc
import io
import logging
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pkgutil import resolve_name

from cl_lightning.cli.commands import COMMANDS
from cl_lightning.core.errors import (
    CLLightningError,
    Interrupted,
    UserError,
    did_you_mean,
    escape_controls,
    out_of_memory,
)

_STARTED_BY = "CL_LIGHTNING_STARTED_BY"


class _Notes(logging.Handler):
    """Prints rank 0's notes to whatever `sys.stderr` is now, which the progress bar redirects."""

    def emit(self, record: logging.LogRecord) -> None:
        if _rank() == 0:
            prefix = "warning: " if record.levelno >= logging.WARNING else ""
            print(prefix + escape_controls(record.getMessage()), file=sys.stderr)


def _rank() -> int:
    lightning = sys.modules.get("lightning.pytorch.utilities")
    return getattr(lightning.rank_zero_only, "rank", 0) if lightning else 0


def main(arguments: Sequence[str], after_imports: Callable[[], None] = lambda: None) -> int:
    """Run a command line, and return its exit status."""
    notes = logging.getLogger("cl_lightning")
    notes.handlers, notes.propagate = [_Notes()], False
    notes.setLevel(logging.INFO)
    try:
        _dispatch(arguments, after_imports)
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


def _dispatch(arguments: Sequence[str], after_imports: Callable[[], None]) -> None:
    name = arguments[0] if arguments else "--help"
    if command := COMMANDS.get(name):
        parser = command.parser(
            f"cl-lightning {name}", description=command.summary, allow_abbrev=False
        )
        command.add_flags(parser)
        given = parser.read(arguments[1:])
        if command.computes:
            import_module("cl_lightning.core.preload")
        function = resolve_name(f"{__package__}.{command.function}")
        after_imports()
        try:
            function(given)
        except (MemoryError, RuntimeError) as error:
            if worded := out_of_memory(error):
                raise worded from error
            raise
    elif name == "--version":
        print("cl-lightning", import_module("importlib.metadata").version("cl-lightning"))
    elif name in ("-h", "--help"):
        print("usage: cl-lightning COMMAND [--help] ...\n")
        for name, command in COMMANDS.items():
            print(f"  {name:<9}{command.summary}")
    else:
        hint = did_you_mean(name, COMMANDS)
        raise UserError(f"Unknown command '{name}'; there are: {', '.join(COMMANDS)}.{hint}")


def _settle() -> None:
    gc.freeze()  # Searching the libraries' objects for garbage would cost seconds, mostly at exit.


def run() -> None:
    """The entry point."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not cost the results.
        sys.stdout.reconfigure(errors="backslashreplace")
    if "LOCAL_RANK" not in os.environ:
        os.environ[_STARTED_BY] = str(os.getpid())
    sys.exit(main(sys.argv[1:], _settle))
