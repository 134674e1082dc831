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

_KEYS = {field.name: field.type for field in fields(Recipe)}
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
        defaults = vars(Recipe())
        layer = {name: value for name, value in vars(layer).items() if value != defaults[name]}
    changes = dict(before)
    for name, value in _mapping(layer, key).items():
        earlier = changes.get(name) or {}
        full_key = f"{key}.{name}"
        if name == "stages" and ".stages." not in key:
            stages = dict(earlier)
            for stage, stage_layer in _mapping(value, full_key).items():
                stage_key = f"{full_key}.{stage}"
                stages[stage] = lay_changes(stages.get(stage, {}), stage_layer, stage_key, trusted)
            value = stages
        elif name not in _KEYS:
            hint = did_you_mean(name, [*_KEYS, "stages"]) or f" There are: {listing(_KEYS)}."
            raise UserError(f"Unknown key '{full_key}'.{hint}")
        elif name not in _CLASSES:
            value = typed(full_key, value, _KEYS[name])
            check_setting(full_key, value, _KEYS[name])
            if name == "rates":
                value = earlier | (value or {})
        elif value is not None:
            path, arguments = _class_and_arguments(name, value, full_key, trusted)
            # The recipe holds these itself, so that the later layer wins wherever it sets them.
            for argument in ("lr", "weight_decay"):
                if argument in arguments:
                    changes = lay_changes(changes, {argument: arguments.pop(argument)}, key)
            value = lay_entry(earlier, path, arguments)
        changes[name] = value
    return changes


def changed(recipe: Recipe, changes: Changes) -> Recipe:
    """Apply what `lay_changes` returned."""
    new = {name: value for name, value in changes.items() if name != "stages"}
    new["rates"] = recipe.rates | changes.get("rates", {})
    if changes.get("optimizer"):
        entry = changes["optimizer"]
        optimizer = _class_of(entry, Optimizer) or recipe.optimizer or torch.optim.Adam
        new["optimizer"] = partial(optimizer, **entry["init_args"])
    if changes.get("schedule"):
        new["schedule"] = _changed_schedule(recipe, changes["schedule"])
    return replace(recipe, **new)


def _changed_schedule(recipe: Recipe, entry: Entry) -> Schedule | Callable[..., Any]:
    schedule = _class_of(entry, lr_scheduler.LRScheduler) or recipe.schedule or Schedule()
    if not isinstance(schedule, Schedule):
        return partial(schedule, **entry["init_args"])
    hints = inspect.get_annotations(Schedule)
    options = {}
    for name, value in entry["init_args"].items():
        check_choice("a key of recipe.schedule", name, hints)
        options[name] = typed(f"schedule.{name}", value, hints[name])
    return replace(schedule, **options)


def taking_recipe(init: Callable[..., None]) -> Callable[..., None]:
    """Give a constructor the argument `recipe`, unless it has one of that name."""
    listed = parameters_of(init)
    if "recipe" in listed:
        return init

    @wraps(init)
    def wrapper(self: Any, *args: Any, recipe: GivenRecipe = None, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        if recipe is not None:
            self.change_recipe(recipe)

    added = inspect.signature(wrapper, follow_wrapped=False).parameters["recipe"]
    parameters = [*listed.values(), added.replace(annotation=GivenRecipe)]
    parameters.sort(key=lambda parameter: parameter.kind)  # `**kwargs` must stay last.
    vars(wrapper)["__signature__"] = inspect.Signature(parameters)
    return wrapper


def _mapping(value: Any, key: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping | None):
        raise UserError(f"{key} must hold keys with values, not {value!r}.")
    return value or {}


def _class_and_arguments(
    kind: str, value: Any, key: str, trusted: bool
) -> tuple[str | None, dict[str, Any]]:
    """Return the full name of an optimiser or a schedule, if one is given, and its arguments."""
    base, usual = _CLASSES[kind]
    if isinstance(value, Schedule):
        return _OUR_SCHEDULE, describe(vars(value))
    cls = getattr(value, "func", value)  # That of a `partial`.
    if inspect.isclass(cls):
        return class_path(cls), describe(getattr(value, "keywords", {}))
    path, arguments = split_entry(value, key)
    if path is None or (kind, path) == ("schedule", _OUR_SCHEDULE):
        return path, describe(arguments)
    module, _, name = path.rpartition(".")
    if not module:
        names = [
            class_name
            for class_name, member in vars(usual).items()
            if inspect.isclass(member) and issubclass(member, base) and class_name[0] != "_"
        ]
        shapes = get_args(Shape) if kind == "schedule" else ()
        if name.lower() in shapes:
            return _OUR_SCHEDULE, {"shape": name.lower()} | describe(arguments)
        by_lower_case = {class_name.lower(): class_name for class_name in names}
        module = usual.__name__
        name = by_lower_case.get(name.lower(), name)
        check_choice(key, name, [*shapes, *names])
    elif not (
        trusted or module in sys.modules or module.startswith(("torch.optim.", "timm.optim."))
    ):
        raise UserError(
            f"{key} is '{path}'. If you trust that module, allow it with --import {module} (in "
            "Python: import it first)."
        )
    path = f"{module}.{name}"
    import_class(path, base)
    return path, describe(arguments)


def _class_of(entry: Entry, base: type) -> Any:
    path = entry["class_path"]
    return Schedule() if path == _OUR_SCHEDULE else path and import_class(path, base)
