"""What a setting may be, and what it means beyond its run. Both are declared on its type."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sized
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum, auto
from itertools import cycle
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from jsonargparse import ArgumentError, ArgumentParser

from cl_lightning.core.errors import UserError, check_choice, check_range, did_you_mean, listing

_TYPE_WORDS = {
    NoneType: "null",
    int: "a whole number",
    float: "a number",
    str: "text",
    bool: "true or false",
    dict: "keys with values",
}


@dataclass(frozen=True)
class Range:
    """Bounds a number, or a list's length, as in `Annotated[float, Range(above=0, at_most=1)]`."""

    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None

    def __repr__(self) -> str:
        """Word the bounds, since `--help` prints them."""
        bounds = [f"{name} {bound}" for name, bound in vars(self).items() if bound is not None]
        return " and ".join(bounds).replace("_", " ") or "finite"

    def check(self, name: str, value: Any) -> None:
        if isinstance(value, Sized) and not isinstance(value, str):
            check_range(f"the number of {name}", len(value), **vars(self))
        else:
            check_range(name, value, **vars(self))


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
    for base in cls.__mro__[:-1]:
        if "__init__" in vars(base):
            yield parameters_of(vars(base)["__init__"])


def setting_types(cls: type) -> dict[str, Any]:
    """Return the type of each argument of a class, also of those that `**kwargs` hands on."""
    types: dict[str, Any] = {}
    for parameters in constructors(cls):
        takes_kwargs = False
        for parameter in list(parameters.values())[1:]:
            if parameter.kind is parameter.VAR_KEYWORD:
                takes_kwargs = True
            else:
                is_untyped = parameter.annotation is parameter.empty
                types.setdefault(parameter.name, Any if is_untyped else parameter.annotation)
        if not takes_kwargs:
            break
    return types


def settings_with(role: Role, cls: type) -> list[str]:
    """Return the settings to which a class, or one of its bases, gives a role."""
    hints = []
    for parameters in constructors(cls):
        hints += [(name, parameter.annotation) for name, parameter in parameters.items()]
    hints += inspect.get_annotations(cls).items()
    names = [name for name, hint in hints if role in getattr(hint, "__metadata__", ())]
    return list(dict.fromkeys(names))


def check_setting(name: str, value: Any, hint: Any) -> None:
    """Refuse a value outside the ranges and choices that its type declares."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        if value is None and parts[0] in (int, float):  # A key whose value was left out.
            raise UserError(wrong_type(name, "null", hint))
        for part in parts:
            if isinstance(part, Range):
                part.check(name, value)
        check_setting(name, value, parts[0])
    elif origin is Literal:
        check_choice(name, value, hint)
    elif origin in (Union, UnionType):
        types = set(parts) - {NoneType}
        if value is not None and len(types) == 1:
            check_setting(name, value, types.pop())
    elif origin is tuple and isinstance(value, list | tuple):
        item_types = [part for part in parts if part is not ...]
        for item, item_type in zip(value, cycle(item_types)):
            check_setting(f"an entry of {name}", item, item_type)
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
        raise UserError(wrong_type(name, value, hint)) from error


def wrong_type(name: str, value: Any, hint: Any, verb: str = "is") -> str:
    """Say that a setting's value is not of its type, and what that type allows."""
    types = _alternatives(hint)
    if all(map(is_dataclass, types)):
        return f"{name} {verb} '{value}', but must hold keys with values."
    choices: list[str] = []
    for alternative in types:
        if get_origin(alternative) is Literal:
            choices += map(str, get_args(alternative))
    suggestion = did_you_mean(str(value), choices)
    return f"{name} {verb} '{value}', but must be {_in_words(hint)}.{suggestion}"


def _alternatives(hint: Any) -> list[Any]:
    """Return the types that a union allows, without their annotations."""
    if get_origin(hint) is Annotated:
        return _alternatives(get_args(hint)[0])
    if get_origin(hint) not in (Union, UnionType):
        return [hint]
    types = []
    for part in get_args(hint):
        types += _alternatives(part)
    return types


def _in_words(hint: Any) -> str:
    words = []
    for alternative in _alternatives(hint):
        origin, parts = get_origin(alternative), get_args(alternative)
        if origin is Literal:
            words.append(f"one of {listing(map(repr, parts), limit=30)}")
        elif origin in (tuple, list):
            has_fixed_length = len(parts) > 1 and ... not in parts
            entries = f"{len(parts)} entries" if has_fixed_length else "entries"
            words.append(f"a list of {entries} (each {_in_words(parts[0])})")
        elif is_dataclass(alternative):
            words.append(_TYPE_WORDS[dict])
        else:
            class_name = getattr(alternative, "__name__", alternative)
            words.append(_TYPE_WORDS.get(origin or alternative, f"a {class_name}"))
    return " or ".join(dict.fromkeys(words))
