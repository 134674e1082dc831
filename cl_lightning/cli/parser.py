"""The parser of the commands that take no config."""

import argparse
from collections.abc import Callable
from typing import NoReturn

from cl_lightning.core.errors import UserError, did_you_mean


class CommandParser(argparse.ArgumentParser):
    """Takes its description from the command, and raises mistakes as `UserError`."""

    def __init__(self, name: str, command: Callable[..., None], epilog: str | None = None) -> None:
        super().__init__(
            f"cl-lightning {name}", description=command.__doc__, epilog=epilog, allow_abbrev=False
        )

    def error(self, message: str) -> NoReturn:
        unknown = message.partition("unrecognized arguments: ")[2].split()[:1]
        flags = self._option_string_actions
        hint = did_you_mean(unknown[0].partition("=")[0], flags) if unknown else ""
        raise UserError(f"{message}.{hint} See `{self.prog} --help`.")
