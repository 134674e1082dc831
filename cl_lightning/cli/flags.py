"""Makes a command's flags from the signature of its function.

| parameter | becomes |
|---|---|
| `top_k: Annotated[int, Flag(...)] = 1` | `--top_k N`, which is required if it has no default |
| `unknown: Annotated[bool, Flag(...)] = False` | `--unknown`, without a value |
| `data: SomeDataclass` | `--data.FIELD` for each field |
| `paths: Annotated[Sequence[str], Flag(...)], /` | the words that belong to no flag |
| `fit_flags: Sequence[str]` | all further flags, which are left to the config of `fit` |
"""

import difflib
import inspect
import re
from argparse import HelpFormatter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, is_dataclass
from functools import partial
from typing import Annotated, Any, Literal, get_args, get_origin

from jsonargparse import ArgumentError, ArgumentParser

from cl_lightning.core.errors import UserError, did_you_mean
from cl_lightning.core.settings import check_setting, typed

FIT_FLAGS = "fit_flags"


@dataclass(frozen=True)
class Flag:
    """Describes a parameter on the command line.

    Attributes:
        name: The flag, if it is not `--` and the parameter's name.
        short_name: Another flag for the same.
        several_values: Whether a list follows one flag. Otherwise the flag is repeated.
    """

    help: str
    metavar: str | None = None
    name: str | None = None
    short_name: str | None = None
    several_values: bool = False


CkptPath = Annotated[str, Flag("A run folder or a checkpoint.", "RUN")]
MovedBackbone = Annotated[
    str | None, Flag("Where the weights are now, if they have moved.", "NAME", "--model.backbone")
]
Imports = Annotated[Sequence[str], Flag("Import a module of your own first.", "MODULE", "--import")]
AllowedImports = Annotated[
    Sequence[str],
    Flag("Import a module, and allow the checkpoint to name its classes.", "MODULE", "--import"),
]
OverwriteRun = Annotated[bool, Flag("Replace the run that the folder holds.")]
AcceptChangedCode = Annotated[bool, Flag("Keep runs from before an edit of your code.")]
TaskName = Annotated[str | None, Flag("The task, in a task-incremental run.", "NAME")]
FrozenPrecisionChoice = Annotated[
    Literal["run", "auto", "bf16", "int8"] | None,
    Flag(
        "The backbone's arithmetic. By default, the run's if the device has it.",
        "{run,auto,bf16,int8,null}",
        "--trainer.frozen_precision",
    ),
]


class Command:
    """A typed function, with the parser of its flags."""

    def __init__(self, name: str, function: Callable[..., None]) -> None:
        self.function = function
        self._parameters = inspect.signature(function).parameters
        summary, _, details = (inspect.getdoc(function) or "").partition("\n\n")
        self.summary = summary
        self.parser = ArgumentParser(
            prog=f"cl-lightning {name}",
            description=summary,
            epilog=details,
            formatter_class=HelpFormatter,
            exit_on_error=False,
            allow_abbrev=False,
        )
        #: How many values each flag takes, as argparse's `nargs`.
        self._nargs: dict[str, int | str | None] = {"-h": 0, "--help": 0}
        #: What the user types for each parameter.
        self._names: dict[str, str] = {}
        for key, parameter in _flattened(function):
            self._add_flag(key, parameter)

    def parse(self, words: Sequence[str]) -> Callable[[], None]:
        """Read a command line, and return the call that it asks for."""
        flags, rest = self._separate(words)
        if FIT_FLAGS not in self._parameters and rest:
            flags += ["--", *rest]
        try:
            values = self.parser.parse_args(flags).as_dict()
        except ArgumentError as error:
            raise UserError(self._reworded(error)) from error

        positional = []
        keywords: dict[str, Any] = {}
        for name, parameter in self._parameters.items():
            if name == FIT_FLAGS:
                keywords[name] = rest
            elif is_dataclass(parameter.annotation):
                keywords[name] = parameter.annotation(**values[name])  # type: ignore[operator]
            elif parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(values[name])
            else:
                keywords[name] = values[name]
        return partial(self.function, *positional, **keywords)

    def _add_flag(self, key: str, parameter: inspect.Parameter) -> None:
        hint, *_, flag = get_args(parameter.annotation)
        options: dict[str, Any] = {"help": flag.help}
        if parameter.kind is parameter.POSITIONAL_ONLY:
            nargs = "+" if parameter.default is parameter.empty else "*"
            self.parser.add_argument(key, nargs=nargs, metavar=flag.metavar, **options)
            self._names[key] = flag.metavar
            return

        name = flag.name or f"--{key}"
        is_list = get_origin(hint) is Sequence
        if parameter.default is parameter.empty:
            options["required"] = True
        else:
            options["default"] = list(parameter.default) if is_list else parameter.default
        if hint is bool:
            options["action"] = "store_true"
        else:
            options["metavar"] = flag.metavar
        if flag.several_values:
            options["nargs"] = "+"
        elif is_list:
            options["action"] = "append"
        if hint not in (bool, str, str | None, Sequence[str]):  # Text stays text.
            value_type = get_args(hint)[0] if is_list else parameter.annotation
            options["type"] = partial(_read_value, name, value_type)

        names = [flag.short_name, name] if flag.short_name else [name]
        action = self.parser.add_argument(*names, dest=key, **options)
        self._names[key] = name
        self._nargs |= dict.fromkeys(names, action.nargs)

    def _separate(self, words: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the command's flags with their values, and all other words."""
        flags: list[str] = []
        rest: list[str] = []
        nargs: int | str | None = 0
        for index, word in enumerate(words):
            name, equals, _ = word.partition("=")
            if word == "--":
                return flags, rest + list(words[index + 1 :])
            if self._is_flag_of_command(name):
                flags.append(word)
                nargs = 0 if equals else self._nargs.get(name, 0)
            elif nargs == 0 or word.startswith("--") or name == "-c":
                rest.append(word)
                nargs = 0
            else:
                flags.append(word)
                nargs = "+" if nargs == "+" else 0
        return flags, rest

    def _is_flag_of_command(self, name: str) -> bool:
        """Tell whether a word is one of the command's flags, or was meant to be."""
        if name in self._nargs:
            return True
        if not name.startswith("--"):
            return False
        if FIT_FLAGS not in self._parameters:
            return True
        return "." not in name and bool(difflib.get_close_matches(name, self._nargs, cutoff=0.8))

    def _reworded(self, error: ArgumentError) -> str:
        problem, _, subject = str(error).partition(": ")
        see_help = f"See `{self.parser.prog} --help`."
        if problem == "the following arguments are required":
            names = [self._names.get(key, key) for key in subject.split(", ")]
            return f"{problem}: {', '.join(names)}. {see_help}"
        if problem == "unrecognized arguments":
            flag = re.split(r"[ =]", subject)[0]
            return f"{error}.{did_you_mean(flag, self._nargs)} {see_help}"
        return f"{error}. {see_help}"


def _flattened(function: Callable[..., Any]) -> Iterator[tuple[str, inspect.Parameter]]:
    """Yield a function's parameters by their dotted keys, with the fields of its dataclasses."""
    for name, parameter in inspect.signature(function).parameters.items():
        if is_dataclass(parameter.annotation):
            for key, field in _flattened(parameter.annotation):  # type: ignore[arg-type]
                yield f"{name}.{key}", field
        elif name != FIT_FLAGS:
            yield name, parameter


def _read_value(flag: str, hint: Any, text: Any) -> Any:
    value = typed(flag, text, hint)
    check_setting(flag, value, hint)
    return value
