"""Prepares the command line for jsonargparse: reads the configs, and merges the model's settings.

jsonargparse replaces a dictionary as a whole, and cannot set one entry to null. Boundary callbacks
must merge by name, so the `model` section is merged here and handed over as one last config.
"""

import difflib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.config.files import find_config, parse_yaml, read_layers
from cl_lightning.core.configured import class_path, describe, import_class
from cl_lightning.core.errors import UserError, check_choice, did_you_mean, listing
from cl_lightning.core.settings import Role, settings_with
from cl_lightning.data.datamodule import Source
from cl_lightning.data.sources.custom import ImageSource
from cl_lightning.data.streams.class_order import ClassOrder
from cl_lightning.methods.bases.method import Method

_STRUCTURE = ("class_path", "init_args")
#: A key of `data` → the key that a layer which sets it clears first.
_CLEARS = {
    # jsonargparse would fill a new list's entries from those of an earlier list of the same length.
    "datasets": "datasets",
    # Of the two ways to order classes, the later one wins.
    "class_order": "class_order_seed",
    "class_order_seed": "class_order",
}


def expand_arguments(arguments: Sequence[str], base: Mapping[str, Any] | None = None) -> list[str]:
    """Replace each `--config FILE` by its content, and name the experiment after the first."""
    model = _ModelSettings()
    expanded: list[str] = []
    experiment: list[str] = []
    # jsonargparse prints as soon as it has read the next config, so this flag must follow all.
    printing: list[str] = []

    def lay(config: dict[str, Any]) -> None:
        model.update(config.pop("model", None) or {})
        if isinstance(data := config.get("data"), dict):
            _check_source(data.get("source"))
            if isinstance(order := data.get("class_order"), int):
                ClassOrder(str(order)).check()  # jsonargparse would only list the types.
        expanded.extend([*_resets(config), _inline(config)])

    if base:
        lay(dict(base))
    for flag, value in _pairs(arguments):
        if value is None:
            (printing if flag.startswith("--print_config") else expanded).append(flag)
        elif flag in ("-c", "--config"):
            path = find_config(value)
            experiment = experiment or [_inline({"experiment": path.stem})]
            for config in read_layers(path):
                lay(config)
        elif flag.partition(".")[0] == "--model" and flag != "--model.help":
            nested = parse_yaml(value, flag)
            for key in reversed(flag.split(".")[1:]):
                nested = {key: nested}
            model.update(nested)
        else:
            if flag == "--data.source":
                _check_source(parse_yaml(value, flag))
            given = parse_yaml(value, flag) if flag == "--data" else None
            expanded += [*_resets({flag.removeprefix("--"): given}), f"{flag}={value}"]
    if model.method:
        expanded.append(_inline({"model": model.description()}))
    return [*experiment, *expanded, *printing]


def _check_source(source: Any) -> None:
    """Word what is wrong with a name or a class. jsonargparse would report on both at once."""
    if isinstance(source, dict) and "class_path" in source:
        import_class(str(source["class_path"]), ImageSource)
    elif isinstance(source, str) and "." in source:
        import_class(source, ImageSource)
    elif isinstance(source, str):
        check_choice("data.source", source, Source)


def _resets(config: dict[str, Any]) -> list[str]:
    """Return the flags that must precede a layer, so that it replaces the earlier ones."""
    data = config.get("data")
    return [
        f"--data.{cleared}=null"
        for key, cleared in _CLEARS.items()
        if f"data.{key}" in config or (isinstance(data, dict) and key in data)
    ]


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
    """Follows the method, its arguments and its callbacks through the layers of a config."""

    def __init__(self) -> None:
        self.method: type[Method] | None = None
        self.arguments: dict[str, Any] = {}
        self.callbacks: dict[str, dict[str, Any] | None] = {}
        self._defaults: dict[str, dict[str, Any]] = {}

    def description(self) -> dict[str, Any]:
        assert self.method is not None
        callbacks = {"callbacks": self.callbacks} if self.callbacks else {}
        return {"class_path": class_path(self.method), "init_args": self.arguments | callbacks}

    def update(self, entry: Any) -> None:
        """Lay one layer's `model` section over the earlier ones."""
        path, arguments = _split(entry, "model")
        if path and (method := import_class(path, Method)) is not self.method:
            if self.method:
                shared = settings_with(Role.SHARED, Method)
                self.arguments = {k: v for k, v in self.arguments.items() if k in shared}
            self.method = method
            self._defaults = describe(method.default_callbacks())
            self.callbacks = dict(self._defaults)
        changes = arguments.pop("callbacks", None) or {}
        self.arguments |= arguments
        if not isinstance(changes, dict):
            raise UserError("model.callbacks must map names to callbacks, and not be a list.")
        if changes and not self.method:
            raise UserError("Name the method before its callbacks, with model.class_path.")
        for name, change in changes.items():
            self.callbacks[name] = None if change is None else self._changed(name, change)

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
