"""What a setting may be, and what it means beyond its run. Both are declared on its type."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sized
from dataclasses import dataclass, fields
from enum import Enum, auto
from itertools import cycle
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from jsonargparse import ArgumentError, ArgumentParser

from cl_lightning.core.errors import UserError, check_choice, check_range, did_you_mean, listing


@dataclass(frozen=True)
class Range:
    """Bounds a number, or a list's length, as in `Annotated[float, Range(above=0, at_most=1)]`."""

    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None

    def __repr__(self) -> str:
        """Word the bounds, since `--help` prints them."""
        bounds = (f"{name} {x}" for name, x in vars(self).items() if x is not None)
        return " and ".join(bounds).replace("_", " ") or "finite"


Count = Annotated[int, Range(at_least=1)]
Whole = Annotated[int, Range(at_least=0)]
#: A side of a tensor: a prompt's length, a rank, a number of clusters.
Size = Annotated[int, Range(at_least=1, at_most=4096)]
BatchSize = Annotated[int, Range(at_least=1, at_most=100_000)]
Positive = Annotated[float, Range(above=0)]
NonNegative = Annotated[float, Range(at_least=0)]
Share = Annotated[float, Range(at_least=0, at_most=1)]
Fraction = Annotated[float, Range(at_least=0, below=1)]
#: Some of the backbone's blocks, from 0.
Blocks = Annotated[tuple[int, ...], Range(at_least=1)]


class Role(Enum):
    """A setting without a role decides the results: a resume keeps it, an extension inherits it."""

    #: It may change on resume, and runs that differ in it are alike.
    FREE = auto()
    #: It decides how a model sees its images, so extensions and tests cannot change it.
    LEARNED = auto()
    #: It says which images a run has and how they are cut, so an extension does not inherit it.
    STREAM = auto()
    #: It says how images are loaded, so a test on other images inherits it.
    LOADING = auto()
    #: It stays when a later config names another method.
    SHARED = auto()
    #: It trades exactness for speed, so results name it where it is used.
    SHORTCUT = auto()

    def __repr__(self) -> str:
        return self.name.lower()


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Return a function's parameters, with their types evaluated where that is possible."""
    try:
        return inspect.signature(function, eval_str=True).parameters
    except (NameError, AttributeError, TypeError):  # Some types exist for type checkers only.
        return inspect.signature(function).parameters


def constructors(cls: type) -> Iterator[Mapping[str, inspect.Parameter]]:
    """Yield the parameters of a class's constructor, and then of its bases'."""
    return (parameters_of(vars(x)["__init__"]) for x in cls.__mro__[:-1] if "__init__" in vars(x))


def settings_with(role: Role, cls: type) -> list[str]:
    """Return the settings to which a class, or one of its bases, gives a role."""
    hints = [(name, x.annotation) for own in constructors(cls) for name, x in own.items()]
    hints += inspect.get_annotations(cls).items()
    return list({name: None for name, x in hints if role in getattr(x, "__metadata__", ())})


def check_setting(name: str, value: Any, hint: Any) -> None:
    """Refuse a value outside the ranges and choices that its type declares."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        for bounds in (vars(x) for x in parts if isinstance(x, Range)):
            if isinstance(value, Sized) and not isinstance(value, str):
                check_range(f"the number of {name}", len(value), **bounds)
            else:
                check_range(name, value, **bounds)
        check_setting(name, value, parts[0])
    elif origin is Literal:
        check_choice(name, value, hint)
    elif origin in (Union, UnionType):
        if value is not None and len(kinds := set(parts) - {NoneType}) == 1:
            check_setting(name, value, *kinds)
    elif origin is tuple and isinstance(value, list | tuple):
        for item, part in zip(value, cycle(x for x in parts if x is not ...)):
            check_setting(f"an entry of {name}", item, part)
    elif origin is dict and isinstance(value, dict):
        for key, item in value.items():
            check_setting(f"{name}.{key}", item, parts[1])


def check_fields(record: Any, name: str = "{}") -> None:
    """Check each field of a dataclass. `name` is the pattern of their names in a message."""
    for field in fields(record):
        check_setting(name.replace("{}", field.name, 1), getattr(record, field.name), field.type)


def typed(name: str, value: Any, hint: Any) -> Any:
    """Read a value from a config as the command line's parser reads one of this type."""
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--value", type=hint)
    try:
        return parser.parse_object({"value": value}).value
    except ArgumentError as error:
        kinds = dict.fromkeys(_in_words(hint))
        nearest = did_you_mean(str(value), re.findall(r"'(\w+)'", " ".join(kinds)))
        raise UserError(
            f"{name} is '{value}', but must be {' or '.join(kinds)}.{nearest}"
        ) from error


def _in_words(hint: Any) -> list[str]:
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Annotated, Union, UnionType):
        return [x for part in parts[: 1 if origin is Annotated else None] for x in _in_words(part)]
    if origin is Literal:
        return [f"one of {listing(map(repr, parts), limit=30)}"]
    if origin in (tuple, list):
        count = f"{len(parts)} entries" if parts[1:] and ... not in parts else "entries"
        return [f"a list of {count} (each {' or '.join(_in_words(parts[0]))})"]
    words = {NoneType: "null", int: "a whole number", float: "a number", str: "text"}
    words |= {bool: "true or false", dict: "keys with values"}
    return [words.get(origin or hint) or f"a {getattr(hint, '__name__', hint)}"]
