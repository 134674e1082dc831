"""The settings that decide a run's results, and how two sets of them differ."""

import sys
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from lightning.pytorch import Trainer

from cl_lightning.core.configured import PACKAGE, Configured, defaults_of, describe
from cl_lightning.core.seeding import run_seed
from cl_lightning.core.settings import Role, settings_with
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.data.images.transforms import Augmentation
from cl_lightning.data.streams.dataset_spec import DatasetSpec
from cl_lightning.methods.bases.method import Method

#: Those of Lightning's arguments that decide the results. It has no place to say so itself.
LIGHTNING_SETTINGS = ("precision", "accumulate_grad_batches", "limit_train_batches")


def run_config(
    trainer: Trainer, method: Method, data: Mapping[str, Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    """Describe a run in the form of a config file. `options` are the trainer's settings in use."""
    settings = {name: getattr(trainer, name) for name in LIGHTNING_SETTINGS}
    # Lightning turns "no limit" into 1.0, which must not compare equal to one batch.
    if isinstance(trainer.limit_train_batches, float) and trainer.limit_train_batches == 1:
        settings["limit_train_batches"] = None
    if trainer.check_val_every_n_epoch != 1:  # The patience counts validations.
        settings["check_val_every_n_epoch"] = trainer.check_val_every_n_epoch
    return {
        "seed_everything": run_seed(),
        "model": describe(method),
        "data": describe_data(data),
        "trainer": {**settings, **options},
    }


def describe_data(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Describe a data module's arguments in the form of a config's `data` section."""
    return _describe_arguments(arguments)


def changed_settings(stored: Mapping[str, Any], current: Mapping[str, Any]) -> dict[str, str]:
    """Return a line for each setting that differs and would change the results, by its key."""
    before, now = flatten(stored), flatten(current)
    before = _defaults_of_user_classes(before, now) | before
    free = keys_with(Role.FREE)
    changed = [key for key in now | before if key not in free and before.get(key) != now.get(key)]
    lines = {key: f"{key}: {before.get(key)} → {now.get(key)}" for key in changed}
    order_before, order_now = _callback_order(stored), _callback_order(current)
    if not lines and order_before != order_now:
        return {"model.callbacks": f"model.callbacks: the order {order_before} → {order_now}"}
    return lines


def _callback_order(config: Mapping[str, Any]) -> list[str]:
    return list(config["model"]["init_args"].get("callbacks") or ())


def _defaults_of_user_classes(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """A user's class may have gained an argument, which counts as having had its default."""
    defaults: dict[str, Any] = {}
    for key, path in now.items():
        if not key.endswith(".class_path") or ".recipe." in key or before.get(key) != path:
            continue
        module, _, name = path.rpartition(".")
        cls = getattr(sys.modules.get(module), name, None)
        if module != PACKAGE and isinstance(cls, type):
            defaults |= flatten(describe_defaults(cls), key.removesuffix(".class_path"))
    return {key: value for key, value in defaults.items() if key in now}


def without_places(config: Mapping[str, Any]) -> dict[str, Any]:
    """Blank the settings that may change on resume, such as where the images and weights lie."""
    free = keys_with(Role.FREE)

    def blanked(section: str, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {key: None if f"{section}.{key}" in free else settings[key] for key in settings}

    model = config["model"] | {"init_args": blanked("model", config["model"]["init_args"])}
    return {**config, "model": model, "data": blanked("data", config["data"])}


def keys_with(role: Role) -> list[str]:
    """Return the keys of the model's and the data's settings that have a role."""
    model_keys = [f"model.{name}" for name in settings_with(role, Method)]
    data_keys = [f"data.{name}" for name in settings_with(role, TaskStreamDataModule)]
    return model_keys + data_keys


def describe_defaults(cls: type[Configured]) -> dict[str, Any]:
    return _describe_arguments(defaults_of(cls))


def _describe_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: describe(_plain(value)) for name, value in arguments.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return asdict(value) if isinstance(value, Augmentation | DatasetSpec) else value


def flatten(value: Any, key: str = "") -> dict[str, Any]:
    """Return nested settings under the dotted keys of the command line."""
    if not isinstance(value, Mapping):
        return {key: value}
    flat: dict[str, Any] = {}
    for name, item in value.items():
        flat |= flatten(item, key if name == "init_args" else f"{key}.{name}".lstrip("."))
    return flat
