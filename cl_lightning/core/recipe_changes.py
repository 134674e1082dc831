"""`model.recipe`: changes to a method's recipes, as plain data."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import partial, wraps
from typing import Any, get_args

import torch
from torch.optim import Optimizer, lr_scheduler

from cl_lightning.core.configured import (
    Entry,
    class_path,
    describe,
    import_class,
    lay_entry,
    split_entry,
)
from cl_lightning.core.errors import UserError, check_choice, did_you_mean, listing
from cl_lightning.core.recipe import Recipe, Schedule, Shape
from cl_lightning.core.settings import check_setting, parameters_of, typed

Changes = dict[str, Any]
#: Changes to a method's recipes. In Python, the fields of a `Recipe` may stand for them.
#: A bare `dict`, since the parser would build the classes that a typed one names.
GivenRecipe = dict | None

_KEYS = {x.name: x.type for x in fields(Recipe)}
#: The keys that name a class: its base, and the module in which a bare name is looked up.
_CLASSES: dict[str, tuple[Any, Any]] = {
    "optimizer": (Optimizer, torch.optim),
    "schedule": (lr_scheduler.LRScheduler, lr_scheduler),
}
_OUR_SCHEDULE = "cl_lightning.Schedule"


def lay_changes(
    before: Changes, layer: Any, key: str = "model.recipe", trusted: bool = False
) -> Changes:
    """Check a layer of changes, and lay it over earlier ones. Only if `trusted` does it import."""
    if isinstance(layer, Recipe):
        layer = {name: x for name, x in vars(layer).items() if x != getattr(Recipe(), name)}
    changes = dict(before)
    for name, value in _mapping(layer, key).items():
        old, own = changes.get(name) or {}, f"{key}.{name}"
        if name == "stages" and ".stages." not in key:
            stages = _mapping(value, own).items()
            value = old | {
                k: lay_changes(old.get(k, {}), x, f"{own}.{k}", trusted) for k, x in stages
            }
        elif name not in _KEYS:
            hint = did_you_mean(name, [*_KEYS, "stages"]) or f" There are: {listing(_KEYS)}."
            raise UserError(f"Unknown key '{own}'.{hint}")
        elif name not in _CLASSES:
            check_setting(own, value := typed(own, value, _KEYS[name]), _KEYS[name])
            value = old | (value or {}) if name == "rates" else value
        elif value is not None:
            path, arguments = _named(name, value, own, trusted)
            # The recipe holds these itself, so that the later layer wins wherever it sets them.
            moved = {x: arguments.pop(x) for x in ("lr", "weight_decay") if x in arguments}
            changes, value = lay_changes(changes, moved, key), lay_entry(old, path, arguments)
        changes[name] = value
    return changes


def changed(recipe: Recipe, changes: Changes) -> Recipe:
    """Apply what `lay_changes` returned."""
    new = {name: value for name, value in changes.items() if name != "stages"}
    new["rates"] = recipe.rates | changes.get("rates", {})
    if entry := changes.get("optimizer"):
        own: Any = recipe.optimizer or torch.optim.Adam
        new["optimizer"] = partial(_class_of(entry, Optimizer) or own, **entry["init_args"])
    if entry := changes.get("schedule"):
        own = _class_of(entry, lr_scheduler.LRScheduler) or recipe.schedule or Schedule()
        if isinstance(own, Schedule):
            hints, given = inspect.get_annotations(Schedule), entry["init_args"].items()
            for name, _ in given:
                check_choice("a key of recipe.schedule", name, hints)
            options = {name: typed(f"schedule.{name}", x, hints[name]) for name, x in given}
            new["schedule"] = replace(own, **options)
        else:
            new["schedule"] = partial(own, **entry["init_args"])
    return replace(recipe, **new)


def taking_recipe(init: Callable[..., None]) -> Callable[..., None]:
    """Give a constructor the argument `recipe`, unless it has one of that name."""
    if "recipe" in (own := parameters_of(init)):
        return init

    @wraps(init)
    def wrapper(self: Any, *args: Any, recipe: GivenRecipe = None, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        if recipe is not None:
            self.change_recipe(recipe)

    added = inspect.signature(wrapper, follow_wrapped=False).parameters["recipe"]
    parameters = [*own.values(), added.replace(annotation=GivenRecipe)]
    vars(wrapper)["__signature__"] = inspect.Signature(sorted(parameters, key=lambda x: x.kind))
    return wrapper


def _mapping(value: Any, key: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping | None):
        raise UserError(f"{key} must hold keys with values, not {value!r}.")
    return value or {}


def _named(kind: str, value: Any, key: str, trusted: bool) -> tuple[str | None, dict[str, Any]]:
    """Return the full name of an optimiser or a schedule, if one is given, and its arguments."""
    base, usual = _CLASSES[kind]
    if isinstance(value, Schedule):
        return _OUR_SCHEDULE, describe(vars(value))
    if inspect.isclass(cls := getattr(value, "func", value)):
        return class_path(cls), describe(getattr(value, "keywords", {}))
    path, arguments = split_entry(value, key)
    if path is None or (kind, path) == ("schedule", _OUR_SCHEDULE):
        return path, describe(arguments)
    module, _, name = path.rpartition(".")
    if not module:
        names = [x for x, y in vars(usual).items() if inspect.isclass(y) and issubclass(y, base)]
        shapes = get_args(Shape) if kind == "schedule" else ()
        if name.lower() in shapes:
            return _OUR_SCHEDULE, {"shape": name.lower()} | describe(arguments)
        module, name = usual.__name__, {x.lower(): x for x in names}.get(name.lower(), name)
        check_choice(key, name, [*shapes, *(x for x in names if x[0] != "_")])
    elif not (
        trusted or module in sys.modules or module.startswith(("torch.optim.", "timm.optim."))
    ):
        raise UserError(
            f"{key} is '{path}'. If you trust that module, allow it with --import {module} (in "
            "Python: import it first)."
        )
    import_class(path := f"{module}.{name}", base)
    return path, describe(arguments)


def _class_of(entry: Entry, base: type) -> Any:
    path = entry["class_path"]
    return Schedule() if path == _OUR_SCHEDULE else path and import_class(path, base)
