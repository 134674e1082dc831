"""The constructor is the config: objects remember their arguments, so runs can rebuild them."""

import difflib
import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, ClassVar

from cl_lightning.core.errors import UserError, did_you_mean, first_line
from cl_lightning.core.settings import check_setting, parameters_of
from cl_lightning.core.working_folder import allow_module

PACKAGE = "cl_lightning"
#: A class with its arguments, as plain data.
Entry = dict[str, Any]
_STRUCTURE = ("class_path", "init_args")


class Configured:
    """Keeps the arguments of the outermost constructor call, with defaults, in `init_args`.

    Each constructor's arguments are checked against the ranges and choices of their types.
    """

    init_args: dict[str, Any]
    #: What messages put in front of an argument's name.
    config_prefix: ClassVar[str] = ""
    #: Arguments that stay plain data in `rebuild`. The class sees to the classes that they name.
    plain_arguments: ClassVar[Collection[str]] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            cls.__init__ = _recording(cls.__init__)  # type: ignore[method-assign]


def _recording(init: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(init)
    def wrapper(self: Configured, *args: Any, **kwargs: Any) -> None:
        bound = inspect.signature(init).bind(self, *args, **kwargs)
        for name, parameter in parameters_of(init).items():
            if name in bound.arguments:
                check_setting(
                    self.config_prefix + name, bound.arguments[name], parameter.annotation
                )
        if "init_args" not in vars(self):
            bound.apply_defaults()
            positional = list(bound.arguments)[1 : len(bound.args)]  # Without `self`.
            init_args = {name: bound.arguments[name] for name in positional} | bound.kwargs
            for name, default in defaults_of(type(self)).items():
                init_args.setdefault(name, default)
            vars(self)["init_args"] = init_args
        init(self, *args, **kwargs)

    return wrapper


def defaults_of(cls: type[Configured]) -> dict[str, Any]:
    """Return the default of each argument that a class's constructor lists."""
    return {
        name: parameter.default
        for name, parameter in parameters_of(cls.__init__).items()
        if parameter.default is not parameter.empty
    }


def class_path(cls: type) -> str:
    """Name a class. Ours get their flat public name, so that files can move."""
    if getattr(sys.modules[PACKAGE], cls.__name__, None) is cls:
        return f"{PACKAGE}.{cls.__name__}"
    return f"{cls.__module__}.{cls.__qualname__}"


def describe(value: Any) -> Any:
    """Turn a value into plain YAML data; `Configured` objects become `class_path` entries."""
    if isinstance(value, Configured):
        return {"class_path": class_path(type(value)), "init_args": describe(value.init_args)}
    if isinstance(value, Mapping):
        return {key: describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    for plain in (bool, int, float, str):
        if isinstance(value, plain):
            return plain(value)
    if value is None:
        return None
    raise UserError(
        f"A constructor argument of type {type(value).__name__} cannot be stored in a config. "
        "Use numbers, text, lists, dictionaries or boundary callbacks."
    )


def rebuild(value: Any, allowed_modules: Collection[str] = ()) -> Any:
    """Undo `describe` on data that is not trusted: only allowed modules are ever imported."""
    if isinstance(value, list):
        return [rebuild(item, allowed_modules) for item in value]
    if not isinstance(value, dict):
        return value
    if "class_path" not in value:
        return {key: rebuild(item, allowed_modules) for key, item in value.items()}
    path = str(value["class_path"])
    module = path.rpartition(".")[0]
    if module != PACKAGE and module not in allowed_modules:
        raise UserError(
            f"The checkpoint names the class '{path}', which is not one of ours. If you trust "
            f"that module, allow it with --import {module} (in Python: allow_imports)."
        )
    cls = import_class(path, Configured)
    arguments = {
        name: item if name in cls.plain_arguments else rebuild(item, allowed_modules)
        for name, item in value.get("init_args", {}).items()
    }
    try:
        inspect.signature(cls).bind(**arguments)
    except TypeError as error:
        raise UserError(f"The stored settings do not fit {path}: {error}.") from error
    return cls(**arguments)


def import_modules(modules: Iterable[str]) -> list[str]:
    """Import the modules of `--import`, and return their names."""
    for module in modules:
        allow_module(module)
        try:
            importlib.import_module(module)
        except (ImportError, TypeError, ValueError) as error:
            raise UserError(
                f"Cannot import '{module}': {first_line(error)}. Give a module in the working "
                "folder or on PYTHONPATH, without '.py'."
            ) from error
    return list(modules)


def import_class(path: str, base: type) -> Any:
    """Import a subclass of `base`. A bare name is looked up among ours."""
    module_name, _, name = path.rpartition(".")
    try:
        module = importlib.import_module(module_name or PACKAGE)
    except ImportError as error:
        hint = did_you_mean(module_name, [PACKAGE])
        raise UserError(f"Cannot import '{path}': {first_line(error)}.{hint}") from error

    def fits(key: str) -> bool:
        cls = getattr(module, key, None)
        return isinstance(cls, type) and issubclass(cls, base) and not inspect.isabstract(cls)

    if not fits(name):
        classes = list(filter(fits, dir(module)))
        hint = did_you_mean(name, classes) or f" There are: {', '.join(classes) or 'none'}."
        raise UserError(f"'{path}' is not a {base.__name__} class.{hint}")
    return getattr(module, name)


def split_entry(entry: Any, key: str) -> tuple[str | None, dict[str, Any]]:
    """Return the class and the arguments of an entry. Arguments may stand outside `init_args`."""
    if isinstance(entry, str):
        return entry, {}
    if not isinstance(entry, dict) or not isinstance(entry.get("init_args") or {}, dict):
        raise UserError(f"{key} must be a class, or hold class_path and init_args, not {entry!r}.")
    loose = {name: value for name, value in entry.items() if name not in _STRUCTURE}
    for name in loose:
        if difflib.get_close_matches(name, _STRUCTURE, cutoff=0.8):
            raise UserError(f"Unknown key '{key}.{name}'.{did_you_mean(name, _STRUCTURE)}")
    path = entry.get("class_path")
    return None if path is None else str(path), (entry.get("init_args") or {}) | loose


def lay_entry(before: Entry | None, path: str | None, arguments: dict[str, Any]) -> Entry:
    """Lay a class and arguments over an entry. Another class starts without the old arguments."""
    if not before or path not in (None, before["class_path"]):
        before = {"class_path": path, "init_args": {}}
    return before | {"init_args": before["init_args"] | arguments}
