"""Prepares the command line for jsonargparse: reads the configs, and merges the callbacks.

jsonargparse replaces a dictionary as a whole, and cannot set one entry to null. Boundary callbacks
must merge by name, so their settings are taken out here and put back as one last config.
"""

import difflib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.cli.config_files import find_config, parse_yaml, read_layers
from cl_lightning.core.configured import class_path, describe, import_class
from cl_lightning.core.errors import UserError, did_you_mean, listing
from cl_lightning.methods.base import Method

_STRUCTURE = ("class_path", "init_args")


def expand_arguments(arguments: Sequence[str]) -> list[str]:
    """Replace each `--config FILE` by its content, and name the experiment after the first."""
    model = _ModelSettings()
    expanded: list[str] = []
    for flag, value in _pairs(arguments):
        if value is None:
            expanded.append(flag)
        elif flag in ("-c", "--config"):
            path = find_config(value)
            if not any(x.startswith("--config=") for x in expanded):
                expanded.insert(0, f"--experiment={path.stem}")
            expanded += [_inline(model.take(config)) for config in read_layers(path)]
        elif model.concerns(flag):
            nested = parse_yaml(value, flag)
            for key in reversed(flag.removeprefix("--").split(".")):
                nested = {key: nested}
            expanded.append(_inline(model.take(nested)))
        else:
            expanded.append(f"{flag}={value}")
    if model.callbacks:
        expanded.append(_inline({"model": {"init_args": {"callbacks": model.callbacks}}}))
    return expanded


def _pairs(arguments: Sequence[str]) -> Iterator[tuple[str, str | None]]:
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


def _inline(config: dict[str, Any]) -> str:
    try:
        return f"--config={json.dumps(config, ensure_ascii=False)}"
    except TypeError as error:
        raise UserError(f"A config holds a value that is not plain data: {error}.") from error


class _ModelSettings:
    """Follows the method and its callbacks through the layers of a config."""

    def __init__(self) -> None:
        self.method: type[Method] | None = None
        self.callbacks: dict[str, dict[str, Any] | None] = {}
        self._defaults: dict[str, dict[str, Any]] = {}

    @staticmethod
    def concerns(flag: str) -> bool:
        parts = flag.replace(".init_args", "").split(".")
        return parts[0] == "--model" and parts[1:2] in ([], ["class_path"], ["callbacks"])

    def take(self, config: dict[str, Any]) -> dict[str, Any]:
        """Return the config without its callbacks, which are merged into `self.callbacks`."""
        if config.get("model") is None:
            return {key: value for key, value in config.items() if key != "model"}
        path, arguments = _split(config["model"], "model")
        if path and (method := import_class(path, Method)) is not self.method:
            self.method = method
            self._defaults = describe(method.default_callbacks())
            self.callbacks = dict(self._defaults)
        if self.method is None:
            raise UserError("Name the method first, with model.class_path or --model METHOD.")
        changes = arguments.pop("callbacks", None) or {}
        if not isinstance(changes, dict):
            raise UserError(
                "model.callbacks must map names to callbacks, not be a list or a value."
            )
        for name, change in changes.items():
            self.callbacks[name] = None if change is None else self._changed(name, change)
        return config | {"model": {"class_path": class_path(self.method), "init_args": arguments}}

    def _changed(self, name: str, change: Any) -> dict[str, Any]:
        path, arguments = _split(change, f"model.callbacks.{name}")
        before = self.callbacks.get(name) or self._defaults.get(name)
        if path:
            path = class_path(import_class(path, BoundaryCallback))
            if not before or before["class_path"] != path:
                before = {"class_path": path, "init_args": {}}
        if not before:
            raise UserError(
                f"There is no callback '{name}' to change; there are: "
                f"{listing(self.callbacks) or 'none'}.{did_you_mean(name, self.callbacks)} To add "
                "one, give its class_path."
            )
        return before | {"init_args": before["init_args"] | arguments}


def _split(entry: Any, key: str) -> tuple[str | None, dict[str, Any]]:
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
