"""Reads a study file, in the forms that people write. `docs/studies.md` describes it."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from cl_lightning.config.files import find_config
from cl_lightning.config.variables import expand_variables
from cl_lightning.config.yaml_files import parse_yaml, read_yaml
from cl_lightning.core.errors import UserError, check_choice, check_range, did_you_mean, listing
from cl_lightning.core.settings import typed
from cl_lightning.reporting.budgets import IMAGE_SETTINGS
from cl_lightning.reporting.columns import check_metric, direction_of
from cl_lightning.reporting.study import Layout
from cl_lightning.studies.equal import EqualBudget
from cl_lightning.studies.study import (
    MAX_RUNS,
    Experiment,
    Part,
    Search,
    Study,
    as_text,
    refuse_reserved_flag,
)

_KEYS_WITH_FLAGS = ("experiments", "data", "set", "search", "search_on", "equal", "replicates")
_KEYS_OF_THE_TABLE = (
    "metrics",
    "notes",
    "published",
    "against",
    "averages",
    "ranked",
    "bold",
    "plots",
)
_KEYS = (*_KEYS_WITH_FLAGS, "seeds", "executor", *_KEYS_OF_THE_TABLE)
#: What an experiment may set for itself, beside flags.
_EXPERIMENT_KEYS = ("search", "search_from", "seeds", "only", "per_data", "reference")


def read_study(name: str, executor: str | None = None) -> Study:
    """Read a study file or a bundled study, and name its first mistake.

    `executor` is YAML that replaces the file's.
    """
    path = find_config(name, study=True)
    content = dict(read_yaml(path))
    # The executor's lines are for a shell on another machine, so they keep their variables.
    for key in _KEYS_WITH_FLAGS:
        if key in content:
            content[key] = expand_variables(content[key], path, key)
    if executor is not None:
        content["executor"] = parse_yaml(executor, "--executor")
    try:
        return _study(path, content)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def _study(path: Path, content: dict[str, Any]) -> Study:
    for key in content:
        if key not in _KEYS:
            hint = did_you_mean(key, _KEYS) or f" A study has: {listing(_KEYS)}."
            raise UserError(f"Unknown key '{key}'.{hint}")
    if "search" in content and not content["search"]:
        raise UserError(
            "search is empty. Give values, as in {model.lr: [0.1, 0.01]}, or remove it."
        )
    search = _search(content.get("search"), "search")
    seeds = _seeds(content.get("seeds", [1]))
    data = {}
    for name, entry in _by_name(content.get("data"), "data").items():
        data[name] = _parts(entry, f"data.{name}")
    experiments = {}
    for name, entry in _by_name(content.get("experiments"), "experiments").items():
        experiments[name] = _experiment(name, entry, search, seeds, list(data))
    if not experiments:
        raise UserError("experiments is empty. List configs, as in [small/l2p, small/dualprompt].")
    _check_parents(experiments, data)
    replicates = {}
    for name, entry in _by_name(content.get("replicates"), "replicates").items():
        replicates[name] = _parts(entry, f"replicates.{name}")
    layout = _layout(content, experiments, data)
    is_searched = any(experiment.search for experiment in experiments.values())
    if is_searched and not direction_of(layout.metrics[0]):
        raise UserError(
            f"The first of metrics decides the search, but '{layout.metrics[0]}' has no best "
            "value. Put an accuracy first."
        )
    return Study(
        path=path,
        experiments=experiments,
        data=data or {"": []},
        shared=_parts(content.get("set"), "set"),
        search_on=_parts(content.get("search_on"), "search_on"),
        equal=_equal(content.get("equal")),
        replicates=replicates or {"": []},
        executor=_executor(content.get("executor")),
        layout=layout,
    )


def _layout(
    content: Mapping[str, Any], experiments: Mapping[str, Experiment], columns: Collection[str]
) -> Layout:
    metrics = _names(content.get("metrics")) or ["final_average_accuracy"]
    for metric in metrics:
        check_metric("an entry of metrics", metric)
    against = None if content.get("against") is None else str(content["against"])
    if against is not None:
        check_choice("against", against, experiments)
    return Layout(
        metrics=metrics,
        notes=_notes(content.get("notes")),
        published=_published(content.get("published"), columns, len(metrics)),
        against=against,
        averages=_averages(content.get("averages"), columns),
        references=[name for name, row in experiments.items() if row.reference],
        ranked=typed("ranked", content.get("ranked", False), bool),
        bold=typed("bold", content.get("bold", True), bool),
        plots=_names(content.get("plots")),
    )


def _averages(value: Any, columns: Collection[str]) -> dict[str, list[str]]:
    averages = {}
    for title, entry in _mapping(value, "averages").items():
        averages[title] = _names(entry)
        if title in columns or not averages[title]:
            raise UserError(f"averages.{title} needs a name of its own, and a list of data sets.")
        for name in averages[title]:
            check_choice(f"an entry of averages.{title}", name, columns)
    return averages


def _equal(value: Any) -> EqualBudget:
    budget = dict(_mapping(value, "equal"))
    for name, entry in budget.items():
        check_choice("a key of equal", name, [field.name for field in fields(EqualBudget)])
        if name in ("epochs", "trials"):
            budget[name] = typed(f"equal.{name}", entry, int)
            check_range(f"equal.{name}", budget[name], at_least=1)
        else:
            budget[name] = _mapping(entry, f"equal.{name}")
    for name in budget.get("images", ()):
        check_choice("a key of equal.images", name, IMAGE_SETTINGS)
    return EqualBudget(**budget)


def _check_parents(experiments: Mapping[str, Experiment], columns: Collection[str]) -> None:
    for name, experiment in experiments.items():
        if experiment.search_from is None:
            continue
        key = f"experiments.{name}.search_from"
        check_choice(key, experiment.search_from, experiments)
        parent = experiments[experiment.search_from]
        if not parent.search:
            raise UserError(f"{key} is '{experiment.search_from}', which has no search of its own.")
        lacking = set(experiment.only or columns) - set(parent.only or columns)
        if lacking:
            raise UserError(
                f"{key} is '{experiment.search_from}', which does not run on "
                f"{listing(sorted(lacking))}."
            )


def _experiment(
    name: str, entry: Any, search: Search, seeds: list[int], columns: list[str]
) -> Experiment:
    key = f"experiments.{name}"
    options = {}
    if isinstance(entry, dict):
        entry = dict(entry)
        options = {option: entry.pop(option) for option in _EXPERIMENT_KEYS if option in entry}
    parts = _parts(entry, key)
    if not any(map(_may_name_a_method, parts)):
        parts.insert(0, name)
    only = _names(options.get("only"))
    for column in only:
        check_choice(f"an entry of {key}.only", column, columns)
    per_data = {}
    for column, changes in _mapping(options.get("per_data"), f"{key}.per_data").items():
        check_choice(f"a key of {key}.per_data", column, columns)
        per_data[column] = _laid_over(parts, _parts(changes, f"{key}.per_data.{column}"))
    search_from = None if options.get("search_from") is None else str(options["search_from"])
    if search_from is not None and "search" in options:
        raise UserError(f"{key} has both search and search_from. Give one of them.")
    if search_from is not None or "search" in options:
        search = _search(options.get("search"), f"{key}.search")
    return Experiment(
        parts=parts,
        search=search,
        seeds=_seeds(options.get("seeds", seeds)),
        only=only or None,
        per_data=per_data,
        search_from=search_from,
        reference=typed(f"{key}.reference", options.get("reference", False), bool),
    )


def _may_name_a_method(part: Part) -> bool:
    return isinstance(part, str) or part[0].partition(".")[0] == "model"


def _laid_over(parts: list[Part], changes: list[Part]) -> list[Part]:
    """Return a row's parts on one data set: other configs replace its own, and flags add up."""
    configs: list[Part] = [part for part in changes if isinstance(part, str)]
    if not configs:
        return parts + changes
    return configs + [part for part in parts + changes if not isinstance(part, str)]


def _executor(value: Any) -> dict[str, Any]:
    if not value:
        return {}
    return {"kind": value} if isinstance(value, str) else _mapping(value, "executor")


def _notes(value: Any) -> list[str]:
    if not value:
        return []
    notes = value if isinstance(value, list) else [value]
    for note in notes:
        if not isinstance(note, str):
            raise UserError(
                f"notes holds {as_text(note)}, which is not text. Put quotes around it."
            )
    return notes


def _by_name(value: Any, key: str) -> dict[str, Any]:
    """Return rows or columns by name. In a list, a config names itself."""
    entries: dict[str, Any] = {}
    for item in _items(value):
        named = item if isinstance(item, dict) else {re.sub(r"\.ya?ml$", "", str(item)): item}
        for name, entry in named.items():
            if name in entries or not name.strip():
                raise UserError(f"{key} has '{name}' twice, or an empty name.")
            if key == "data" and name.startswith("data.") and name != item:
                raise UserError(f"data needs names, as in {{pets: {{{name}: …}}}}. Or use `set`.")
            entries[name] = entry
    return entries


def _parts(value: Any, key: str) -> list[Part]:
    if value is None:
        return []
    if isinstance(value, str):
        return [value]
    if isinstance(value, dict):
        flags = dict(value)
        configs = _parts(flags.pop("config", None), key)
        return [*configs, *_flags(flags)]
    if not isinstance(value, list):
        raise UserError(
            f"{key} is '{value}', but must be a config's name, flags, or a list of them."
        )
    parts = []
    for item in value:
        parts += _parts(item, key)
    return parts


def _flags(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield dotted keys. Sections may also be nested, as in a config."""
    for name, value in settings.items():
        key = prefix + name.removeprefix("--")
        refuse_reserved_flag(key)
        if key in ("data", "trainer") and isinstance(value, dict):
            yield from _flags(value, f"{key}.")
        else:
            yield key, value


def _search(value: Any, key: str, prefix: str = "") -> Search:
    search: Search = {}
    for name, entry in _flags(_mapping(value, key), prefix):
        if isinstance(entry, dict) and entry:
            search |= _search(entry, key, f"{name}.")
            continue
        values = [] if entry == {} else _items(entry)
        if not values:
            raise UserError(f"{key}.{name} is empty. List the values to try.")
        if len(set(map(as_text, values))) < len(values):
            raise UserError(f"{key}.{name} lists a value twice.")
        search[name.replace(".init_args.", ".")] = values
    return search


def _seeds(value: Any) -> list[int]:
    if isinstance(value, int) and value > 1:
        raise UserError(f"seeds is {value}, which may be a number of seeds or one. Give a list.")
    entries = _items(value)
    if len(entries) > MAX_RUNS:
        raise UserError(f"There are {len(entries):,} seeds, but at most {MAX_RUNS:,} runs.")
    seeds = []
    for entry in entries:
        # `typed` builds a parser, which takes a millisecond, so numbers go past it.
        seed = entry if type(entry) is int else typed("an entry of seeds", entry, int)
        check_range("an entry of seeds", seed, at_least=0, below=2**32)
        seeds.append(seed)
    if not seeds or len(set(seeds)) < len(seeds) or None in seeds:
        raise UserError("seeds must list different whole numbers, such as [1, 2, 3].")
    return seeds


def _published(
    value: Any, columns: Collection[str], metric_count: int
) -> dict[tuple[str, str, str], list[float | None]]:
    published = {}
    for source, rows in _mapping(value, "published").items():
        for row, entry in _mapping(rows, f"published.{source}").items():
            key = f"published.{source}.{row}"
            cells = _mapping(entry, key) if columns else {"": entry}
            for column, cell in cells.items():
                check_choice(f"a key of {key}", column, list(columns) or [""])
                # A single figure is that of the first metric.
                values = cell if isinstance(cell, list) else [cell] + [None] * (metric_count - 1)
                if len(values) != metric_count:
                    raise UserError(
                        f"{key} needs {metric_count} figure(s), one for each of metrics."
                    )
                published[source, row, column] = [typed(key, item, float | None) for item in values]
    return published


def _mapping(value: Any, key: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise UserError(f"{key} is '{value}', but must hold keys with values.")
    return value or {}


def _items(value: Any) -> list[Any]:
    """Return a list, also one that was typed without its brackets."""
    if value is None:
        return []
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value if isinstance(value, list) else [value]


def _names(value: Any) -> list[str]:
    return [str(item) for item in _items(value)]
