"""Prepares the command line for jsonargparse: reads the configs, and merges the model's settings.

jsonargparse replaces a dictionary as a whole, and cannot set one entry to null. Callbacks, recipes
and readouts must merge by name, so they are merged here and handed over as one last config.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.config.files import find_config, is_written_by_a_run, parse_yaml, read_layers
from cl_lightning.config.outline import nested, pairs
from cl_lightning.core.configured import (
    Entry,
    class_path,
    describe,
    import_class,
    lay_entry,
    split_entry,
)
from cl_lightning.core.errors import UserError, check_choice, did_you_mean, listing
from cl_lightning.core.recipe_changes import lay_changes
from cl_lightning.core.settings import Role, settings_with
from cl_lightning.core.working_folder import allow_modules_in
from cl_lightning.data.settings import Source
from cl_lightning.data.sources.custom import ImageSource
from cl_lightning.data.streams.class_order import ClassOrder
from cl_lightning.methods.bases.method import Method
from cl_lightning.readouts.base import Readout

#: A key of `data` → the key that a layer which sets it clears first.
_CLEARS = {
    # jsonargparse would fill a new list's entries from those of an earlier list of the same length.
    "datasets": "datasets",
    # Of the two ways to order classes, the later one wins.
    "class_order": "class_order_seed",
    "class_order_seed": "class_order",
    # Likewise of the two ways to cut them.
    "num_tasks": "classes_per_task",
    "classes_per_task": "num_tasks",
}


class Layers:
    """A command line, with each `--config FILE` replaced by its content.

    Attributes:
        arguments: What the parser gets. The experiment is named after the first config.
        settings: The same as configs, in which a mistake can be looked for.
    """

    def __init__(self, arguments: Sequence[str], base: Mapping[str, Any] | None = None) -> None:
        self.arguments: list[str] = []
        self.settings: list[dict[str, Any]] = []
        self._model, self._readouts = _ModelSettings(), _Parts("trainer.readouts", Readout)
        experiment: list[str] = []
        # jsonargparse prints as soon as it has read the next config, so this flag must follow all.
        printing: list[str] = []
        self._lay(dict(base or {}))
        for flag, value in pairs(arguments):
            if value is None:
                (printing if flag.startswith("--print_config") else self.arguments).append(flag)
            elif flag in ("-c", "--config"):
                path = find_config(value)
                experiment = experiment or [_inline({"experiment": path.stem})]
                for config in read_layers(path):
                    allow_modules_in(str(config))
                    self._lay(config)
                if _is_of_its_folder(path, arguments):
                    self._lay({"trainer": {"default_root_dir": str(path.parent.absolute())}})
            else:
                allow_modules_in(value)
                self._flag(flag, value)
        merged = {"model": self._model.description()} if self._model.method else {}
        merged |= (
            {"trainer": {"readouts": self._readouts.entries}} if self._readouts.entries else {}
        )
        self.settings.append(merged)
        self.arguments = [
            *experiment,
            *self.arguments,
            *([_inline(merged)] if merged else []),
            *printing,
        ]

    def _lay(self, config: dict[str, Any]) -> None:
        self._model.update(config.pop("model", None) or {})
        if isinstance(trainer := config.get("trainer"), dict):
            self._readouts.update(trainer.pop("readouts", {}))
        if isinstance(data := config.get("data"), dict):
            _check_source(data.get("source"))
            if isinstance(order := data.get("class_order"), int):
                ClassOrder(str(order))  # Refuses it, and names the forms that it may take.
        self.settings.append(config)
        self.arguments += [*_resets(config), _inline(config)]

    def _flag(self, flag: str, value: str) -> None:
        keys = flag.removeprefix("--").split(".")

        merged = keys[0] == "model" or keys[:2] == ["trainer", "readouts"]
        whole = keys in (["data"], ["trainer"]) and value.lstrip().startswith("{")
        if (merged or whole) and keys[-1] != "help":
            self._lay(nested(flag, parse_yaml(value, flag)))
            return
        if flag == "--data.source":
            _check_source(parse_yaml(value, flag))
        self.settings.append(config := nested(flag, value))
        self.arguments += [*_resets(config if len(keys) == 2 else {}), f"{flag}={value}"]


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
        if isinstance(data, dict) and key in data
    ]


def _inline(config: dict[str, Any]) -> str:
    try:
        return f"--config={json.dumps(config, ensure_ascii=False)}"
    except TypeError as error:
        raise UserError(f"A config holds a value that is not plain data: {error}.") from error


class _Parts:
    """Follows callbacks or readouts, by their names, through the layers of a config."""

    def __init__(self, key: str, base: type, defaults: dict[str, Entry] | None = None) -> None:
        self.key, self.base, self.defaults = key, base, defaults or {}
        self.entries: dict[str, Entry | None] = dict(self.defaults)

    def update(self, changes: Any) -> None:
        """Lay changes by name over the entries. A readout's name may stand for its class."""
        if changes is None:
            changes = dict.fromkeys(self.entries)
        if isinstance(changes, str | list) and self.base is Readout:
            changes = {
                str(name): {} for name in ([changes] if isinstance(changes, str) else changes)
            }
        if not isinstance(changes, dict):
            raise UserError(f"{self.key} must map names to classes, not {changes!r}.")
        for name, change in changes.items():
            self.entries[name] = None if change is None else self._changed(name, change)

    def _changed(self, name: str, change: Any) -> Entry:
        path, arguments = split_entry(change, f"{self.key}.{name}")
        before = self.entries.get(name) or self.defaults.get(name)
        if not (path or before) and self.base is Readout:
            path = name.title().replace("_", "")
        if not (path or before):
            raise UserError(
                f"There is no callback '{name}' to change; there are: "
                f"{listing(self.entries) or 'none'}.{did_you_mean(name, self.entries)} To add "
                "one, give its class_path."
            )
        return lay_entry(before, path and class_path(import_class(path, self.base)), arguments)


class _ModelSettings:
    """Follows the method and its arguments through the layers of a config."""

    def __init__(self) -> None:
        self.method: type[Method] | None = None
        self.arguments: dict[str, Any] = {}
        self.callbacks = _Parts("model.callbacks", BoundaryCallback)

    def description(self) -> Entry:
        assert self.method is not None
        callbacks = {"callbacks": self.callbacks.entries} if self.callbacks.entries else {}
        return {"class_path": class_path(self.method), "init_args": self.arguments | callbacks}

    def update(self, entry: Any) -> None:
        """Lay one layer's `model` section over the earlier ones."""
        path, arguments = split_entry(entry, "model")
        if path and (method := import_class(path, Method)) is not self.method:
            if self.method:
                shared = settings_with(Role.SHARED, Method)
                self.arguments = {k: v for k, v in self.arguments.items() if k in shared}
            self.method, defaults = method, describe(method.default_callbacks())
            self.callbacks = _Parts("model.callbacks", BoundaryCallback, defaults)
        if (changes := arguments.pop("callbacks", None)) and not self.method:
            raise UserError("Name the method before its callbacks, with model.class_path.")
        self.callbacks.update(changes or {})
        if isinstance(recipe := arguments.get("recipe"), dict):
            before = self.arguments.get("recipe") or {}
            arguments["recipe"] = lay_changes(before, recipe, trusted=True)
        self.arguments |= arguments


def _is_of_its_folder(config: Path, arguments: Sequence[str]) -> bool:
    """Tell whether a config is a run's own, which then goes on where it now lies."""
    if not is_written_by_a_run(config):
        return False
    # If it names no folder, another seed or name leads to a new one.
    renamed = any(x.startswith(("--seed_everything", "--experiment")) for x in arguments)
    trainers = [x.get("trainer") for x in read_layers(config)]
    return not renamed or any(isinstance(x, dict) and x.get("default_root_dir") for x in trainers)
