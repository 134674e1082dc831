"""Reads a study file. `docs/studies.md` describes it."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cl_lightning
from cl_lightning.config.files import find_config, parse_yaml, read_yaml
from cl_lightning.config.variables import expand_variables
from cl_lightning.core.errors import UserError, check_choice, check_range, did_you_mean, listing
from cl_lightning.core.settings import typed
from cl_lightning.reporting.runs import COSTS, LABELS

MAX_RUNS = 10_000

_KEYS = (
    *("experiments", "data", "set", "search", "seeds"),
    *("executor", "metrics", "notes", "published"),
)
#: What an experiment may set for itself, beside flags.
_OWN_KEYS = ("search", "seeds", "only", "per_data")
_SET_BY_THE_STUDY = ("seed_everything", "experiment", "trainer.default_root_dir")

#: A config's name, or one flag with its value.
Part = str | tuple[str, Any]
Search = dict[str, list[Any]]


@dataclass(frozen=True)
class Experiment:
    """A row of the table.

    Attributes:
        only: Its data sets, if it does not run on all.
        per_data: By a data set's name, what takes the place of `parts` there.
    """

    parts: list[Part]
    search: Search
    seeds: list[int]
    only: list[str] | None
    per_data: dict[str, list[Part]]


@dataclass(frozen=True)
class Study:
    """A study file, checked.

    Attributes:
        data: The columns by name. Without any, there is one that is called "".
        shared: What `set` gives to every run.
        metrics: The table's figures. The first decides the search.
        notes: What a reader of the table must know.
        published: (source, row, data set) → a figure for each of `metrics`.
    """

    path: Path
    experiments: dict[str, Experiment]
    data: dict[str, list[Part]]
    shared: list[Part]
    executor: dict[str, Any]
    metrics: list[str]
    notes: list[str]
    published: dict[tuple[str, str, str], list[float | None]] = field(default_factory=dict)

    @property
    def places(self) -> list[tuple[str, str]]:
        """The row and the column of each cell of the table."""
        return [
            (name, data)
            for name, experiment in self.experiments.items()
            for data in self.data
            if not experiment.only or data in experiment.only
        ]

    def arguments(self, parts: Sequence[Part], data: str, modules: Collection[str]) -> list[str]:
        """Return parts as flags of `fit`.

        In a config's name, {data} stands for the data set's name, up to a slash if it has one.
        """
        stem = data.partition("/")[0]

        def config(name: str) -> str:
            if name in cl_lightning.__all__ or name.rpartition(".")[0] in modules:
                return f"--model={name}"
            # As in a config's `extends`, but the working folder counts too.
            folder = self.path.parent if (self.path.parent / name).is_file() else Path()
            return f"--config={find_config(name, folder)}"

        return [
            config(x.replace("{data}", stem)) if isinstance(x, str) else as_flag(*x) for x in parts
        ]


def as_flag(key: str, value: Any) -> str:
    return f"--{key}={as_text(value)}"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def read_study(name: str, executor: str | None = None) -> Study:
    """Read a study file or a bundled study, and name its first mistake.

    `executor` is YAML that replaces the file's.
    """
    path = find_config(name, study=True)
    content = read_yaml(path)
    # The executor's lines are for a shell on another machine, so they keep their variables.
    flags = {
        key: content[key] for key in ("experiments", "data", "set", "search") if key in content
    }
    content = content | expand_variables(flags, path)
    if executor is not None:
        content = content | {"executor": parse_yaml(executor, "--executor")}
    try:
        return _study(path, content)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def refuse_own_flag(key: str) -> None:
    if key in _SET_BY_THE_STUDY:
        raise UserError(f"The study sets {key} itself: see `seeds`, `experiments` and --out.")


def _study(path: Path, content: dict[str, Any]) -> Study:
    for key in content:
        if key not in _KEYS:
            hint = did_you_mean(key, _KEYS) or f" A study has: {listing(_KEYS)}."
            raise UserError(f"Unknown key '{key}'.{hint}")
    if "search" in content and not content["search"]:
        raise UserError(
            "search is empty. Give values, as in {model.lr: [0.1, 0.01]}, or remove it."
        )
    search, seeds = _search(content.get("search"), "search"), _seeds(content.get("seeds", [1]))
    data = {k: list(_parts(x, f"data.{k}")) for k, x in _named(content.get("data"), "data").items()}
    experiments = {
        name: _experiment(name, entry, search, seeds, data)
        for name, entry in _named(content.get("experiments"), "experiments").items()
    }
    if not experiments:
        raise UserError("experiments is empty. List configs, as in [small/l2p, small/dualprompt].")
    metrics = _names(content.get("metrics")) or ["final_average_accuracy"]
    for metric in metrics:
        if not re.fullmatch(r"accuracy/.+", metric) and metric not in COSTS:
            check_choice("an entry of metrics", re.sub(r"^readouts/[^/]+/", "", metric), LABELS)
    shared = list(_parts(content.get("set"), "set"))
    published = dict(_published(content.get("published"), data, len(metrics)))
    executor = content.get("executor") or {}
    executor = {"kind": executor} if isinstance(executor, str) else _mapping(executor, "executor")
    notes = _notes(content.get("notes"))
    return Study(path, experiments, data or {"": []}, shared, executor, metrics, notes, published)


def _experiment(
    name: str, entry: Any, search: Search, seeds: list[int], data: Collection[str]
) -> Experiment:
    key, own = f"experiments.{name}", {}
    if isinstance(entry, dict):
        own = {x: entry[x] for x in _OWN_KEYS if x in entry}
        entry = {k: x for k, x in entry.items() if k not in own}
    parts = list(_parts(entry, key))
    if not any(isinstance(x, str) or x[0].partition(".")[0] == "model" for x in parts):
        parts.insert(0, name)
    for column in (only := _names(own.get("only"))):
        check_choice(f"an entry of {key}.only", column, list(data))
    per_data = {}
    for column, given in _mapping(own.get("per_data"), f"{key}.per_data").items():
        check_choice(f"a key of {key}.per_data", column, list(data))
        per_data[column] = _laid_over(parts, list(_parts(given, f"{key}.per_data.{column}")))
    return Experiment(
        parts,
        _search(own["search"], f"{key}.search") if "search" in own else search,
        _seeds(own.get("seeds", seeds)),
        only or None,
        per_data,
    )


def _laid_over(parts: list[Part], changes: list[Part]) -> list[Part]:
    """Return a row's parts on one data set: other configs replace its own, and flags add up."""
    configs: list[Part] = [part for part in changes if isinstance(part, str)]
    if not configs:
        return parts + changes
    return configs + [part for part in parts + changes if not isinstance(part, str)]


def _notes(value: Any) -> list[str]:
    notes = value if isinstance(value, list) else [value] if value else []
    for note in notes:
        if not isinstance(note, str):
            raise UserError(
                f"notes holds {as_text(note)}, which is not text. Put quotes around it."
            )
    return notes


def _named(value: Any, key: str) -> dict[str, Any]:
    """Return rows or columns by name. In a list, a config names itself."""
    found: dict[str, Any] = {}
    for item in [value] if isinstance(value, dict) else _items(value):
        own = item if isinstance(item, dict) else {re.sub(r"\.ya?ml$", "", str(item)): item}
        for name, entry in own.items():
            if name in found or not name.strip():
                raise UserError(f"{key} has '{name}' twice, or an empty name.")
            if key == "data" and name.startswith("data.") and name != item:
                raise UserError(f"data needs names, as in {{pets: {{{name}: …}}}}. Or use `set`.")
            found[name] = entry
    return found


def _parts(value: Any, key: str) -> Iterator[Part]:
    if isinstance(value, list):
        for item in value:
            yield from _parts(item, key)
    elif isinstance(value, dict):
        yield from _parts(value.get("config"), key)
        yield from _flags({name: x for name, x in value.items() if name != "config"})
    elif isinstance(value, str):
        yield value
    elif value is not None:
        raise UserError(
            f"{key} is '{value}', but must be a config's name, flags, or a list of them."
        )


def _flags(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield dotted keys. Sections may also be nested, as in a config."""
    for name, value in settings.items():
        key = prefix + name.removeprefix("--")
        refuse_own_flag(key)
        if key in ("data", "trainer") and isinstance(value, dict):
            yield from _flags(value, f"{key}.")
        else:
            yield key, value


def _search(value: Any, key: str, prefix: str = "") -> Search:
    found: Search = {}
    for name, values in _flags(_mapping(value, key), prefix):
        if isinstance(values, dict) and values:
            found |= _search(values, key, f"{name}.")
        elif not (listed := _items(values or None if isinstance(values, dict) else values)):
            raise UserError(f"{key}.{name} is empty. List the values to try.")
        elif len(set(map(as_text, listed))) < len(listed):
            raise UserError(f"{key}.{name} lists a value twice.")
        else:
            found[name.replace(".init_args.", ".")] = listed
    return found


def _seeds(value: Any) -> list[int]:
    if isinstance(value, int) and value > 1:
        raise UserError(f"seeds is {value}, which may be a number of seeds or one. Give a list.")
    entries = _items(value)
    if len(entries) > MAX_RUNS:
        raise UserError(f"There are {len(entries):,} seeds, but at most {MAX_RUNS:,} runs.")
    # `typed` builds a parser, which takes a millisecond, so numbers go past it.
    seeds = [x if type(x) is int else typed("an entry of seeds", x, int) for x in entries]
    for seed in seeds:
        check_range("an entry of seeds", seed, at_least=0, below=2**32)
    if not seeds or len(set(seeds)) < len(seeds) or None in seeds:
        raise UserError("seeds must list different whole numbers, such as [1, 2, 3].")
    return seeds


def _published(
    value: Any, data: Collection[str], count: int
) -> Iterator[tuple[tuple[str, str, str], list[float | None]]]:
    for source, rows in _mapping(value, "published").items():
        for row, cells in _mapping(rows, f"published.{source}").items():
            key = f"published.{source}.{row}"
            for column, figures in (_mapping(cells, key) if data else {"": cells}).items():
                check_choice(f"a key of {key}", column, list(data) or [""])
                listed = figures if isinstance(figures, list) else [figures]
                if len(listed) != count:
                    raise UserError(f"{key} needs {count} figure(s), one for each of metrics.")
                yield (source, row, column), [typed(key, x, float | None) for x in listed]


def _mapping(value: Any, key: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise UserError(f"{key} is '{value}', but must hold keys with values.")
    return value or {}


def _items(value: Any) -> list[Any]:
    """Return a list, also one that was typed without its brackets."""
    if isinstance(value, str):
        return [x.strip() for x in value.split(",") if x.strip()]
    return [] if value is None else value if isinstance(value, list) else [value]


def _names(value: Any) -> list[str]:
    return [str(x) for x in _items(value)]
