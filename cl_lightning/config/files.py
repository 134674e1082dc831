"""Finding and reading YAML configs."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from cl_lightning.config.variables import expand_variables
from cl_lightning.core.configured import split_entry
from cl_lightning.core.errors import UserError, did_you_mean
from cl_lightning.core.text import decode
from cl_lightning.runs.migrations import upgrade_config

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 100_000

#: What to say when PyYAML names one of these characters.
_HINTS = {
    "'\\t'": " Indent with spaces, not tabs.",
    "'`'": " Remove the ``` lines of Markdown around the settings.",
}

_PACKAGE = Path(__file__).resolve().parents[1]
#: Inside the package in a wheel, and beside it in a checkout.
BUNDLED = (_PACKAGE if (_PACKAGE / "experiments").is_dir() else _PACKAGE.parent) / "experiments"
_STUDIES = BUNDLED / "studies"


@cache
def bundled_configs() -> dict[str, Path]:
    """Return the bundled configs by name, such as "small/nme"."""
    paths = set(BUNDLED.rglob("*.yaml")) - set(bundled_studies().values())
    ordered = sorted(paths, key=lambda path: (len(path.parts), path))
    return {path.relative_to(BUNDLED).with_suffix("").as_posix(): path for path in ordered}


def bundled_studies() -> dict[str, Path]:
    """Return the bundled study files by name, such as "studies/evoprompt"."""
    return {f"studies/{path.stem}": path for path in sorted(_STUDIES.glob("*.yaml"))}


def summary_of(path: Path) -> str:
    """Describe a bundled config by its first line."""
    return path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")


def method_of(path: Path) -> str | None:
    """Return the name of the method that a config trains. An overlay has none."""
    for layer in reversed(read_layers(path)):
        class_path, _ = split_entry(layer.get("model") or {}, "model")
        if class_path:
            return class_path.rpartition(".")[2]
    return None


def find_config(name: str, beside: Path = Path(), study: bool = False) -> Path:
    """Find a config or a study file on disk, or else among the bundled ones."""
    path = beside / Path(name).expanduser()
    if path.exists() and not path.is_dir():
        return path
    bundled = bundled_studies() if study else bundled_configs()
    short = Path(name).as_posix().removeprefix("experiments/").removesuffix(".yaml")
    if short in bundled:
        return bundled[short]
    if not study and short in bundled_studies():
        raise UserError(f"'{name}' is a study. Run it with `cl-lightning study`.")
    nearby = [str(Path(name).with_name(x.name)) for x in path.parent.glob("*.y*ml")]
    hint = did_you_mean(name, nearby) or did_you_mean(short, bundled)
    raise UserError(
        f"The {'study' if study else 'config'} '{name}' is neither a file nor bundled.{hint} "
        "`cl-lightning list` shows the bundled ones."
    )


def read_layers(path: Path, within: tuple[Path, ...] = ()) -> list[dict[str, Any]]:
    """Read a config: first the files under its `extends` key, in order, and then its own keys."""
    if path.resolve() in within:
        raise UserError(f"{path} extends itself, by way of {within[-1]}.")
    config = upgrade_config(read_yaml(path), path)
    if not is_written_by_a_run(path):  # A run records what it used, so its values are literal.
        config = expand_variables(config, path)
    bases = config.pop("extends", None) or []
    bases = bases if isinstance(bases, list) else [bases]
    found = [find_config(str(base), beside=path.parent) for base in bases]
    layers = [x for base in found for x in read_layers(base, (*within, path.resolve()))]
    return [*layers, config]


def is_written_by_a_run(config: Path) -> bool:
    """Tell whether a config is the one that a run has written into its folder."""
    return config.name == "config.yaml" and config.with_name("last.ckpt").is_file()


def read_yaml(path: Path) -> dict[str, Any]:
    """Read one file of settings, in UTF-8, UTF-16 or Windows-1252."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if len(raw) > MAX_BYTES:
        raise UserError(f"{path} is larger than {MAX_BYTES:,} bytes, so it is not a config.")
    text = decode(raw).text
    # Text pasted from a web page has no-break spaces in its indents and after its colons.
    text = re.sub(r"(?m)(^|:)\s+", lambda found: found[0].replace("\xa0", " "), text)
    config = parse_yaml(text, str(path))
    if not isinstance(config, dict | None):
        raise UserError(f"{path} must hold keys with values, such as 'model:' and 'data:'.")
    return config or {}


def parse_yaml(text: str, source: str) -> Any:
    """Parse YAML, refusing duplicate keys and documents that expand without bounds."""
    try:
        value = yaml.load(text, _Loader)
    except RecursionError as error:
        raise UserError(f"{source} is nested more than {MAX_DEPTH} levels deep.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "".join(text for found, text in _HINTS.items() if found in str(error.problem))
        raise UserError(f"{source}{line}: {error.problem}.{hint}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{source} is not YAML text: {error}") from error
    pending, seen = [(value, 0)], 0
    while pending:
        item, depth = pending.pop()
        seen += 1
        if depth > MAX_DEPTH or seen > MAX_VALUES:
            raise UserError(f"{source} has more than {MAX_DEPTH} levels or {MAX_VALUES:,} values.")
        if isinstance(item, dict | list):
            children = item.values() if isinstance(item, dict) else item
            pending += [(child, depth + 1) for child in children]
    return value


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        lines: dict[str, int] = {}
        for key, _ in node.value:
            name = str(key.value)
            if name in lines:
                problem = f"the key '{name}' is already set on line {lines[name]}"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            lines[name] = key.start_mark.line + 1
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


def _decimal(loader: _Loader, node: yaml.ScalarNode) -> int:
    zero_padded = re.fullmatch(r"[-+]?0\d+", node.value)
    return int(node.value) if zero_padded else loader.construct_yaml_int(node)


# YAML 1.1 reads 1e-3 as text, 010 as eight, and a folder called 2026-01-31 as a date.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)
_Loader.add_constructor("tag:yaml.org,2002:int", _decimal)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
