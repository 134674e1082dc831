"""Prepares the command line for jsonargparse: reads the configs, and merges what goes by name."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cl_lightning.config.files import find_config, is_written_by_a_run, read_layers
from cl_lightning.config.merging import ModelSettings, NamedClasses
from cl_lightning.config.yaml_files import parse_yaml
from cl_lightning.core.configured import import_class
from cl_lightning.core.errors import UserError, check_choice
from cl_lightning.core.settings import wrong_type
from cl_lightning.core.working_folder import allow_modules_in
from cl_lightning.data.images.transforms import Augmentation
from cl_lightning.data.settings import Source
from cl_lightning.data.sources.custom import ImageSource
from cl_lightning.data.streams.class_order import ClassOrder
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
        arguments: What the parser gets. The merged method and readouts are its last config.
        model: The method and its settings.
        data: The last value that each key of `data` was given, before it is parsed.
    """

    def __init__(self, flags: Sequence[str], base: Mapping[str, Any] | None = None) -> None:
        self.arguments: list[str] = []
        self.model = ModelSettings()
        self.data: dict[str, Any] = {}
        self._readouts = NamedClasses("trainer.readouts", Readout)
        self._has_experiment = False
        # jsonargparse prints as soon as it has read the next config, so this flag must follow all.
        print_flags = []

        self._add_config(dict(base or {}))
        for flag, value in flag_pairs(flags):
            if value is None and flag.startswith("--print_config"):
                print_flags.append(flag)
            elif value is None:
                self.arguments.append(flag)
            elif flag in ("-c", "--config"):
                self._add_file(find_config(value), flags)
            else:
                self._add_flag(flag, value)

        merged: dict[str, Any] = {}
        if self.model.method:
            merged["model"] = self.model.description()
        if self._readouts.entries:
            merged["trainer"] = {"readouts": self._readouts.entries}
        if merged:
            self.arguments.append(_as_flag(merged))
        self.arguments += print_flags

    def _add_file(self, path: Path, flags: Sequence[str]) -> None:
        if not self._has_experiment:  # By default, it is named after the first config.
            self.arguments.insert(0, _as_flag({"experiment": path.stem}))
            self._has_experiment = True
        for config in read_layers(path):
            allow_modules_in(str(config))
            self._add_config(config)
        if _resumes_in_place(path, flags):
            self._add_config({"trainer": {"default_root_dir": str(path.parent.absolute())}})

    def _add_config(self, config: dict[str, Any]) -> None:
        for section in ("data", "trainer"):
            if not isinstance(config.get(section), dict | str | None):
                raise UserError(
                    f"{section} is '{config[section]}', but must hold keys with values."
                )
        self.model.update(config.pop("model", None) or {})
        if isinstance(config.get("trainer"), dict):
            self._readouts.update(config["trainer"].pop("readouts", {}))
        if isinstance(config.get("data"), dict):
            _check_data(config["data"])
            self._note_data(config["data"])
        if config:
            self.arguments.append(_as_flag(config))

    def _add_flag(self, flag: str, value: str) -> None:
        allow_modules_in(value)
        keys = flag.removeprefix("--").split(".")
        is_merged = keys[0] == "model" or keys[:2] == ["trainer", "readouts"]
        is_section = keys in (["data"], ["trainer"]) and value.lstrip().startswith("{")
        if (is_merged or is_section) and keys[-1] != "help":
            config = parse_yaml(value, flag)
            for key in reversed(keys):
                config = {key: config}
            self._add_config(config)
            return
        if flag == "--data.source":
            _check_source(parse_yaml(value, flag))
        if len(keys) == 2 and keys[0] == "data":
            self._note_data({keys[1]: value})
        self.arguments.append(f"{flag}={value}")

    def _note_data(self, data: Mapping[str, Any]) -> None:
        """Clear what these settings replace. They themselves follow in `arguments`."""
        self.data |= data
        for key, cleared in _CLEARS.items():
            if key in data:
                self.arguments.append(f"--data.{cleared}=null")


def flag_pairs(words: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """Yield (flag, value) for both `--flag value` and `--flag=value`."""
    pending = list(words)
    while pending:
        word = pending.pop(0)
        flag, equals, value = word.partition("=")
        if not word.startswith("-") or flag == "--print_config":
            yield word, None
        elif equals:
            yield flag, value
        elif pending and not pending[0].startswith("--"):
            yield flag, pending.pop(0)
        else:
            yield flag, None


def _check_data(data: Mapping[str, Any]) -> None:
    """Name the mistakes in a file that jsonargparse would let pass, or word poorly."""
    _check_source(data.get("source"))
    if isinstance(data.get("class_order"), int):
        ClassOrder(str(data["class_order"]))  # Refuses it, and names the forms that it may take.
    if isinstance(data.get("augmentation"), int | float | list):
        raise UserError(wrong_type("data.augmentation", data["augmentation"], Augmentation))


def _check_source(source: Any) -> None:
    """Word what is wrong with a name or a class. jsonargparse would report on both at once."""
    if isinstance(source, dict) and "class_path" in source:
        import_class(str(source["class_path"]), ImageSource)
    elif isinstance(source, str) and "." in source:
        import_class(source, ImageSource)
    elif isinstance(source, str):
        check_choice("data.source", source, Source)


def _as_flag(config: dict[str, Any]) -> str:
    try:
        return f"--config={json.dumps(config, ensure_ascii=False)}"
    except TypeError as error:
        raise UserError(f"A config holds a value that is not plain data: {error}.") from error


def _resumes_in_place(config: Path, flags: Sequence[str]) -> bool:
    """Tell whether a config was written by a run, which then goes on where it now lies."""
    if not is_written_by_a_run(config):
        return False
    if not any(flag.startswith(("--seed_everything", "--experiment")) for flag in flags):
        return True
    # Another seed or name leads to a new folder, unless the config names one.
    trainers = [layer.get("trainer") for layer in read_layers(config)]
    return any(
        isinstance(trainer, dict) and trainer.get("default_root_dir") for trainer in trainers
    )
