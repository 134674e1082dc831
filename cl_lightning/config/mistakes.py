"""Finds the key at fault once jsonargparse has refused a config, whose own reports are nested."""

import inspect
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass
from typing import Any, get_args

from cl_lightning.config.files import parse_yaml
from cl_lightning.config.outline import nearest_key
from cl_lightning.core.configured import import_class, split_entry
from cl_lightning.core.errors import UserError, did_you_mean
from cl_lightning.core.settings import constructors, parameters_of, typed
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.methods.bases.method import Method
from cl_lightning.trainer.trainer import StreamTrainer

_SECTIONS = (TaskStreamDataModule, StreamTrainer)
_STANDARD = ("builtins", "pathlib", "typing")
_NOT_OFFERED = {
    "trainer.enable_checkpointing": "The run needs its own checkpoints, in order to resume.",
    "trainer.enable_autolog_hparams": "The loggers get the run's whole config.",
    "trainer.use_distributed_sampler": "Each global batch is dealt among the ranks.",
}
_TOP = {
    "model": Method,
    "data": TaskStreamDataModule,
    "trainer": StreamTrainer,
    "seed_everything": bool | int,
    "experiment": str | None,
    "start_from": str | None,
}


def name_mistake(layers: Sequence[Mapping[str, Any]], known_keys: Iterable[str]) -> None:
    """Raise the first mistake that is found. `known_keys` are the parser's own, dotted."""
    search = _Search([*known_keys, "extends"])
    for layer in json.loads(json.dumps(layers), parse_constant=str):  # As the parser got them.
        search.check_keys(layer, _TOP, "")
    if "model" not in layers[-1]:
        raise UserError("No method is set. Give model.class_path, or --model METHOD.")


@dataclass
class _Search:
    """Walks configs beside the types of their keys. `named` holds each key's latest class."""

    known: list[str]
    named: dict[str, type] = field(default_factory=dict)

    def check_keys(self, given: Mapping[str, Any], hints: Mapping[str, Any], at: str) -> None:
        for name, value in given.items():
            if reason := _NOT_OFFERED.get(at + name):
                raise UserError(f"{at}{name} cannot be set. {reason}")
            if name in hints:
                self.check(value, hints[name], at + name)
            elif name.removesuffix("+") not in hints:
                hint = nearest_key(at + name, self.known) or did_you_mean(name, hints)
                raise UserError(f"Unknown key '{at}{name}'.{hint}")

    def check(self, value: Any, hint: Any, key: str) -> None:
        classes = [x for x in _parts(hint) if inspect.isclass(x) and x.__module__ not in _STANDARD]
        record = next((x for x in classes if is_dataclass(x) or x in _SECTIONS), None)
        if not classes:
            typed(key, value, hint)
        elif isinstance(value, str) and value.lstrip().startswith(("[", "{")):
            self.check(parse_yaml(value, key), hint, key)
        elif isinstance(value, str) and "." in value:
            with suppress(UserError):  # It may as well be a file.
                self.named[key] = import_class(value, object)
        elif isinstance(value, list):
            for item in value:
                if record:
                    _check_whole(item, record, key)
                self.check(item, hint, key)
        elif isinstance(value, dict) and record:
            self.check_keys(value, hints_of(record), f"{key}.")
        elif isinstance(value, dict) and ("class_path" in value or key in self.named):
            self._check_entry(value, key)
        elif isinstance(value, dict):
            for name, item in value.items():
                self.check(item, hint, f"{key}.{name}")
        elif record and value is not None:
            raise UserError(f"{key} is '{value}', but must hold keys with values.")
        elif value is not None:
            typed(key, value, hint)

    def _check_entry(self, entry: Any, key: str) -> None:
        path, arguments = split_entry(entry, key)
        cls = self.named[key] = import_class(path, object) if path else self.named[key]
        for name, value in arguments.items():
            if name not in (hints := hints_of(cls)):
                raise UserError(
                    f"{cls.__name__} has no setting '{name}'.{did_you_mean(name, hints)}"
                )
            self.check(value, hints[name], f"{key}.{name}")


def _check_whole(entry: Any, record: type, key: str) -> None:
    if not isinstance(entry, dict):
        raise UserError(f"{key} holds '{entry}', where an entry with keys is expected.")
    for name, parameter in parameters_of(record).items():
        if parameter.default is parameter.empty and name not in entry:
            raise UserError(f"An entry of {key} lacks its {name}.")


def _parts(hint: Any) -> list[Any]:
    """Return the types that a type is made of."""
    return [x for part in get_args(hint) for x in _parts(part)] if get_args(hint) else [hint]


def hints_of(cls: type) -> dict[str, Any]:
    """Return the type of each argument, also of those that `**kwargs` hands on."""
    hints: dict[str, Any] = {}
    for parameters in constructors(cls):
        own = [x for x in list(parameters.values())[1:] if x.kind is not x.VAR_KEYWORD]
        hints = {x.name: Any if x.annotation is x.empty else x.annotation for x in own} | hints
        if len(own) == len(parameters) - 1:
            break
    return hints
