"""Reads YAML as people write it, with messages that name the line."""

import re
from pathlib import Path
from typing import Any

import yaml

from cl_lightning.core.errors import UserError
from cl_lightning.core.text import decode

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 100_000

#: What to say when PyYAML names one of these characters.
_HINTS = {
    "'\\t'": " Indent with spaces, not tabs.",
    "'`'": " Remove the ``` lines of Markdown around the settings.",
}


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
    _check_size(value, source)
    return value


def _check_size(value: Any, source: str) -> None:
    """Aliases let a short document stand for a huge one, which every later step would walk."""
    pending, seen = [(value, 0)], 0
    while pending:
        item, depth = pending.pop()
        seen += 1
        if depth > MAX_DEPTH or seen > MAX_VALUES:
            raise UserError(f"{source} has more than {MAX_DEPTH} levels or {MAX_VALUES:,} values.")
        if isinstance(item, dict | list):
            children = item.values() if isinstance(item, dict) else item
            pending += [(child, depth + 1) for child in children]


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
