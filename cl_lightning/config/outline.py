"""The names of the methods and of the settings, read from the source: importing takes seconds."""

import ast
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any

import cl_lightning
from cl_lightning.config.files import find_config, parse_yaml, read_layers
from cl_lightning.core.configured import PACKAGE, split_entry
from cl_lightning.core.errors import UserError, did_you_mean

_SOURCE = Path(__file__).parents[1]
_TOP = ("config", "print_config", "seed_everything", "experiment", "start_from", "model")


def method_summaries() -> dict[str, str]:
    """Return the first line of each exported method's docstring, by its name."""
    classes = _classes(*(x for x in _method_files() if x.parent.name != "bases"))
    names = sorted(classes.keys() & cl_lightning.__all__)
    return {name: (ast.get_docstring(classes[name]) or "").partition("\n")[0] for name in names}


def method_settings(name: str) -> set[str]:
    """Return the arguments of one of our methods, with those that `**kwargs` hands on."""
    classes, settings = _classes(*_method_files()), {"recipe"}
    pending = [name]
    while pending:
        if cls := classes.get(pending.pop()):
            settings.update(_arguments(cls))
            if (init := _constructor(cls)) is None or init.args.kwarg:
                pending += map(ast.unparse, cls.bases)
    return settings


def keys_of_fit() -> list[str]:
    """Return the dotted keys of a config, less those inside the model and other classes."""
    lightning = find_spec("lightning")
    assert lightning and lightning.origin
    sections = [
        ("data", _SOURCE / "data/datamodule.py", "TaskStreamDataModule"),
        ("data.augmentation", _SOURCE / "data/images/transforms.py", "Augmentation"),
        ("trainer", _SOURCE / "trainer/trainer.py", "StreamTrainer"),
        ("trainer", Path(lightning.origin).with_name("pytorch") / "trainer/trainer.py", "Trainer"),
    ]
    keys = [f"{at}.{x}" for at, file, name in sections for x in _arguments(_classes(file)[name])]
    return [*_TOP, "data", "trainer", *keys]


def refuse_unknown_flags(arguments: Sequence[str], own: Sequence[str] = ()) -> None:
    """Name a flag of `fit` that is certainly wrong. All else is left to the parser.

    `own` are the command's other flags, which may have been meant.
    """
    known, given = [*keys_of_fit(), *own], list(pairs(arguments))
    sections = {key.rpartition(".")[0] for key in known if key not in own}
    for key in (flag[2:].removesuffix("+") for flag, _ in given if flag.startswith("--")):
        parts = key.removesuffix("help").removesuffix(".").split(".")
        paths = ["", *(".".join(parts[: depth + 1]) for depth in range(len(parts)))]
        if any(outer in sections and inner not in ("", *known) for outer, inner in pairwise(paths)):
            raise UserError(f"Unknown key '{key}'.{nearest_key(key, known)}")
    if any(flag.startswith("--model.") for flag, _ in given):
        method, names = _method_and_flags(given)
        if method in method_summaries():
            settings = method_settings(method)
            for name in (x for x in names if x not in settings):
                raise UserError(f"{method} has no setting '{name}'.{did_you_mean(name, settings)}")


def nearest_key(name: str, known: Sequence[str]) -> str:
    """Suggest the same key in another section, or else mend the first part that is unknown."""
    parts = name.split(".")
    if moved := [key for key in known if key.rpartition(".")[2] == parts[-1]]:
        return f" Did you mean '{moved[0]}'?"
    section = ""
    for part in parts:
        inside = [key.removeprefix(section) for key in known if key.startswith(section)]
        if part not in (names := {key.partition(".")[0] for key in inside}):
            return did_you_mean(part, names, prefix=section)
        section += f"{part}."
    return ""


def pairs(arguments: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """Yield (flag, value) for both `--flag value` and `--flag=value`."""
    pending = list(arguments)
    while pending:
        flag, equals, value = (word := pending.pop(0)).partition("=")
        if not word.startswith("-") or flag in ("-h", "--help", "--print_config"):
            yield word, None
        elif equals:
            yield flag, value
        else:
            yield flag, pending.pop(0) if pending and not pending[0].startswith("--") else None


def nested(flag: str, value: Any) -> dict[str, Any]:
    """Return a dotted flag with its value as a config."""
    keys = flag.removeprefix("--").split(".")
    return reduce(lambda inner, key: {key: inner}, reversed(keys), value)


def _method_and_flags(given: Sequence[tuple[str, str | None]]) -> tuple[str, list[str]]:
    """Return the last method that is named, and the settings that flags give to it."""
    method, names = "", list[str]()
    for flag, value in given:
        is_config = flag in ("-c", "--config")
        if value is None or flag.endswith(".help") or not (is_config or flag.startswith("--model")):
            continue
        if is_config and (file := find_config(value)).exists() and not file.is_file():
            return "", []  # A pipe can be read only once.
        for layer in read_layers(file) if is_config else [nested(flag, parse_yaml(value, flag))]:
            path, settings = split_entry(layer.get("model") or {}, "model")
            if path and (named := path.removeprefix(f"{PACKAGE}.")) != method:
                method, names = named, []
            names += [] if is_config else [name.removesuffix("+") for name in settings]
    return method, names


def _method_files() -> list[Path]:
    """Return the files of methods and their bases. A paper's folder has its own in method.py."""
    files = []
    for file in sorted((_SOURCE / "methods").rglob("*.py")):
        is_of_a_paper = file.parent.name != "bases" and file.with_name("method.py").exists()
        if file.name == "method.py" or not is_of_a_paper:
            files.append(file)
    return files


@cache
def _classes(*files: Path) -> dict[str, ast.ClassDef]:
    statements = (x for file in files for x in ast.parse(file.read_bytes()).body)
    return {x.name: x for x in statements if isinstance(x, ast.ClassDef)}


def _constructor(cls: ast.ClassDef) -> ast.FunctionDef | None:
    functions = (x for x in cls.body if isinstance(x, ast.FunctionDef))
    return next((x for x in functions if x.name == "__init__"), None)


def _arguments(cls: ast.ClassDef) -> list[str]:
    """Return the arguments of a class's own constructor, or the fields of a dataclass."""
    if init := _constructor(cls):
        return [x.arg for x in init.args.args[1:] + init.args.kwonlyargs]
    fields = cls.body if cls.decorator_list else []
    return [ast.unparse(x.target) for x in fields if isinstance(x, ast.AnnAssign)]
