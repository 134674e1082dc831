"""From a study to its runs."""

import hashlib
import math
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from cl_lightning.config.layers import Layers, flag_pairs
from cl_lightning.core.errors import UserError, check_choice, did_you_mean
from cl_lightning.core.settings import setting_types
from cl_lightning.studies.study import (
    MAX_RUNS,
    Search,
    Study,
    as_flag,
    as_text,
    refuse_reserved_flag,
)

#: The share of the training images on which a search is scored, unless the configs name one.
VALIDATION_FRACTION = 0.2
_LONGEST_NAME = 120

#: One value for each key of a search.
Setting = Mapping[str, Any]


@dataclass(frozen=True)
class StudyJob:
    """One run. `arguments` are the flags of `fit` that decide its results, but for the seed."""

    experiment: str
    arguments: tuple[str, ...]
    seed: int
    folder: Path
    replicate: str = ""

    @property
    def is_trial(self) -> bool:
        return self.folder.parent.name == "search"

    @property
    def name(self) -> str:
        return f"search/{self.folder.name}" if self.is_trial else self.folder.name

    @property
    def log(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.log")

    def command_line(self) -> list[str]:
        return [
            *self.arguments,
            as_flag("experiment", self.experiment),
            as_flag("seed_everything", self.seed),
            as_flag("trainer.default_root_dir", str(self.folder)),
        ]


@dataclass(frozen=True)
class Cell:
    """An experiment on a data set.

    Attributes:
        replicates: The flags of `fit` for each replicate, by its name.
        search: The values to try. With a `parent`, those of its search that this cell takes.
        trial_flags: What a trial gets beyond the flags of a final run.
        parent: The cell whose trials choose this one's settings.
        only: The seeds and replicates that are to run now, as `--only` names them. Empty for all.
    """

    experiment: str
    data: str
    replicates: dict[str, tuple[str, ...]]
    search: Search
    seeds: list[int]
    trial_flags: list[str]
    out: Path
    parent: "Cell | None" = None
    only: frozenset[str] = frozenset()

    @property
    def arguments(self) -> tuple[str, ...]:
        """The flags of the first replicate, which the trials have too."""
        return next(iter(self.replicates.values()))

    @property
    def size(self) -> int:
        """The number of runs that the table averages."""
        return len(self.seeds) * len(self.replicates)

    @property
    def settings(self) -> list[Setting]:
        """All combinations of the searched values. Without a search, one that is empty."""
        if self.parent:
            return self.parent.settings
        combinations = product(*self.search.values())
        return [dict(zip(self.search, values, strict=True)) for values in combinations]

    def trials(self) -> list[StudyJob]:
        """Return a run on validation images for each of `settings`, if there is a choice."""
        if self.parent:
            return self.parent.trials()
        settings = self.settings
        if len(settings) == 1:
            return []
        first = next(iter(self.replicates))
        return [
            self._job(setting, first, self.seeds[0], "runs/search", self.trial_flags)
            for setting in settings
        ]

    def finals(self, setting: Setting) -> list[StudyJob]:
        """Return the runs that the table averages."""
        return [
            self._job(self.own_part(setting), replicate, seed, "runs", [])
            for replicate, seed in product(self.replicates, self.seeds)
        ]

    def finals_to_run(self, setting: Setting) -> list[StudyJob]:
        """Return those of `finals` that `--only` leaves."""
        seeds = [seed for seed in self.seeds if _seed_name(seed) in self.only] or self.seeds
        replicates = self.only & self.replicates.keys() or self.replicates
        jobs = self.finals(setting)
        return [job for job in jobs if job.seed in seeds and job.replicate in replicates]

    def own_part(self, setting: Setting) -> Setting:
        """Leave out what a parent has searched, and this cell does not take."""
        return {key: value for key, value in setting.items() if key in self.search}

    def _job(
        self, setting: Setting, replicate: str, seed: int, place: str, extra_flags: list[str]
    ) -> StudyJob:
        names = [self.experiment, self.data] if self.data else [self.experiment]
        label = " on ".join(names)
        arguments = [*self.replicates[replicate], *extra_flags]
        for key, value in setting.items():
            names.append(f"{key.partition('.')[2]}={as_text(value)}")
            arguments.append(as_flag(key, value))
        # The first has the plain name, so that a study which gains replicates keeps its runs.
        if replicate != next(iter(self.replicates)):
            names.append(replicate)
        folder = self.out / place / f"{file_name('-'.join(names))}-{_seed_name(seed)}"
        return StudyJob(label, tuple(arguments), seed, folder, replicate)


def _seed_name(seed: int) -> str:
    return f"seed{seed}"


def file_name(name: str) -> str:
    """Return a name that any file system takes. It gets a hash if more than gaps are lost."""
    flat = re.sub("[/ ]", "_", name)
    plain = re.sub(r"[^\w.=+-]+", "_", flat).lstrip(".-")
    if plain == flat and len(plain.encode()) <= _LONGEST_NAME:
        return plain
    start = plain.encode()[:_LONGEST_NAME].decode(errors="ignore")
    return f"{start}-{hashlib.sha256(name.encode(errors='backslashreplace')).hexdigest()[:6]}"


def cells_of(
    study: Study, out: Path, flags: Sequence[str], only: Collection[str], modules: Collection[str]
) -> list[Cell]:
    """Return the table's cells. `flags` come from the command line, and go to every run."""
    seed_names: list[str] = []
    for experiment in study.experiments.values():
        seed_names += map(_seed_name, experiment.seeds)
    choices = dict.fromkeys([*study.experiments, *study.data, *study.replicates, *seed_names])
    for name in only:
        check_choice("a name after --only", name, list(filter(None, choices)))
    for flag, _ in flag_pairs(flags):
        refuse_reserved_flag(flag.removeprefix("--"))
    rows = [name for name in study.experiments if name in only] or list(study.experiments)
    columns = [name for name in study.data if name in only] or list(study.data)
    seeds = set(only).intersection(seed_names)
    cells = []
    # For each searched key, the settings of the methods that it is searched for.
    searched: dict[str, set[str]] = {}
    for name, data in study.places:
        if name not in rows or data not in columns:
            continue
        if seeds and seeds.isdisjoint(map(_seed_name, study.experiments[name].seeds)):
            continue
        cell, settings = _cell(study, name, data, out, flags, modules)
        cells.append(replace(cell, only=frozenset(only)))
        for key in study.experiments[name].search:
            searched.setdefault(key, set()).update(settings)
    for key, settings in searched.items():
        if not (only or _applies(key, settings)):
            hint = did_you_mean(key.split(".")[1], settings, "model.")
            raise UserError(f"{study.path}: no experiment has the searched setting '{key}'.{hint}")
    _check_count_and_folders(cells)
    _check_equal_trials(study, cells)
    return cells


def whole_table(
    study: Study, chosen: Sequence[Cell], out: Path, flags: Sequence[str], modules: Collection[str]
) -> list[Cell]:
    """Return the cells that `--only` chose among the others, in the order of the file."""
    by_place = {(cell.experiment, cell.data): cell for cell in chosen}
    cells = []
    for name, data in study.places:
        if (name, data) in by_place:
            cells.append(by_place[name, data])
            continue
        # The command's flags need not suit a cell that it does not run.
        with suppress(UserError):
            cell, _ = _cell(study, name, data, out, flags, modules)
            _check_count_and_folders([cell])
            cells.append(cell)
    return cells


def _cell(
    study: Study, name: str, data: str, out: Path, flags: Sequence[str], modules: Collection[str]
) -> tuple[Cell, set[str]]:
    """Return a cell, and the settings that its method has."""
    experiment = study.experiments[name]
    row_parts = experiment.per_data.get(data, experiment.parts)
    # The flags of a data set and of an experiment come again, to win over those of `set`.
    repeated = [part for part in study.data[data] + row_parts if not isinstance(part, str)]
    parts = [*row_parts, *study.data[data], *study.shared]
    try:
        own_arguments = study.arguments([*parts, *repeated], data, modules)
        settings = _method_settings([*own_arguments, *flags])
        trial_flags = study.arguments(study.search_on, data, modules)
        if not _holds_out([*own_arguments, *flags, *trial_flags]):
            trial_flags.append(as_flag("data.validation_fraction", VALIDATION_FRACTION))
        parts += [*study.equal.flags(settings), *repeated]
        replicates = {
            replicate: (*study.arguments([*parts, *replicate_parts], data, modules), *flags)
            for replicate, replicate_parts in study.replicates.items()
        }
    except UserError as error:
        raise UserError(f"{study.path}, experiment '{name}': {error}") from error
    search, parent = experiment.search, None
    if experiment.search_from is not None:
        parent, _ = _cell(study, experiment.search_from, data, out, flags, modules)
        # What an ablation sets itself is what it is about.
        own_keys = [part[0] for part in row_parts if not isinstance(part, str)]
        search = {
            key: values for key, values in parent.search.items() if not _is_among(key, own_keys)
        }
    search = {key: values for key, values in search.items() if _applies(key, settings)}
    cell = Cell(name, data, replicates, search, experiment.seeds, trial_flags, out, parent)
    return cell, settings


def _is_among(key: str, keys: Collection[str]) -> bool:
    """Tell whether one of the keys sets this one, or a section that holds it."""
    return any(f"{key}.".startswith(other.replace(".init_args.", ".") + ".") for other in keys)


def _check_equal_trials(study: Study, cells: Sequence[Cell]) -> None:
    """Refuse a search of another size, unless the method lacks all that the row would search."""
    for cell in cells if study.equal.trials else ():
        has_nothing_to_tune = study.experiments[cell.experiment].search and not cell.search
        count = len(cell.settings)
        if count != study.equal.trials and not has_nothing_to_tune:
            raise UserError(
                f"{study.path}: equal.trials is {study.equal.trials}, but '{cell.experiment}' "
                f"tries {count} setting(s)."
            )


def _method_settings(arguments: Sequence[str]) -> set[str]:
    """Return the settings that a run's method has."""
    method = Layers(arguments).model.method
    if method is None:
        raise UserError("No method is set. Name a config that has one, or give the flag `model`.")
    return set(setting_types(method))


def _holds_out(arguments: Sequence[str]) -> bool:
    """Tell whether a run is scored on validation images."""
    return str(Layers(arguments).data.get("validation_fraction") or 0) not in ("0", "0.0")


def _applies(key: str, settings: Collection[str]) -> bool:
    """A method that lacks a setting, as class means lack a rate, is not searched over it."""
    section, _, rest = key.partition(".")
    return section != "model" or not rest or rest.partition(".")[0] in settings


def _check_count_and_folders(cells: Sequence[Cell]) -> None:
    count = sum(math.prod(map(len, cell.search.values())) + cell.size for cell in cells)
    if not 0 < count <= MAX_RUNS:
        raise UserError(f"The study has about {count:,} runs, but must have 1 to {MAX_RUNS:,}.")
    by_folder: dict[str, StudyJob] = {}
    for cell in cells:
        for job in cell.trials() + cell.finals(cell.settings[0]):
            other = by_folder.setdefault(job.name.casefold(), job)
            if other != job:  # Ablations share their parent's trials.
                raise UserError(
                    f"'{other.experiment}' and '{job.experiment}' would share the folder "
                    f"{job.folder}. Give one another name."
                )
