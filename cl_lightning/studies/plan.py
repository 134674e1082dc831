"""From a study to its runs."""

import hashlib
import math
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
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
    """An experiment on a data set."""

    experiment: str
    data: str
    arguments: tuple[str, ...]
    search: Search
    seeds: list[int]
    validates: bool
    out: Path

    @property
    def settings(self) -> list[Setting]:
        """All combinations of the searched values. Without a search, one that is empty."""
        combinations = product(*self.search.values())
        return [dict(zip(self.search, values, strict=True)) for values in combinations]

    def trials(self) -> list[StudyJob]:
        """Return a run on validation images for each of `settings`, if there is a choice."""
        settings = self.settings
        if len(settings) == 1:
            return []
        held_out = [] if self.validates else [f"--data.validation_fraction={VALIDATION_FRACTION}"]
        return [self._job(setting, self.seeds[0], "runs/search", held_out) for setting in settings]

    def finals(self, setting: Setting) -> list[StudyJob]:
        return [self._job(setting, seed, "runs", []) for seed in self.seeds]

    def _job(self, setting: Setting, seed: int, place: str, extra_flags: list[str]) -> StudyJob:
        names = [self.experiment, self.data] if self.data else [self.experiment]
        label = " on ".join(names)
        arguments = list(self.arguments)
        for key, value in setting.items():
            names.append(f"{key.partition('.')[2]}={as_text(value)}")
            arguments.append(as_flag(key, value))
        folder = self.out / place / f"{file_name('-'.join(names))}-seed{seed}"
        return StudyJob(label, tuple(arguments + extra_flags), seed, folder)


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
    for name in only:
        check_choice("a name after --only", name, [*study.experiments, *filter(None, study.data)])
    for flag, _ in flag_pairs(flags):
        refuse_reserved_flag(flag.removeprefix("--"))
    rows = [name for name in study.experiments if name in only] or list(study.experiments)
    columns = [name for name in study.data if name in only] or list(study.data)
    cells = []
    # For each searched key, the settings of the methods that it is searched for.
    searched: dict[str, set[str]] = {}
    for name, data in study.places:
        if name not in rows or data not in columns:
            continue
        cell, settings = _cell(study, name, data, out, flags, modules)
        cells.append(cell)
        for key in study.experiments[name].search:
            searched.setdefault(key, set()).update(settings)
    for key, settings in searched.items():
        if not (only or _applies(key, settings)):
            hint = did_you_mean(key.split(".")[1], settings, "model.")
            raise UserError(f"{study.path}: no experiment has the searched setting '{key}'.{hint}")
    _check_count_and_folders(cells)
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
    parts = [*row_parts, *study.data[data], *study.shared, *repeated]
    try:
        arguments = (*study.arguments(parts, data, modules), *flags)
        settings, validates = _settings_and_hold_out(arguments)
    except UserError as error:
        raise UserError(f"{study.path}, experiment '{name}': {error}") from error
    search = {key: values for key, values in experiment.search.items() if _applies(key, settings)}
    return Cell(name, data, arguments, search, experiment.seeds, validates, out), settings


def _settings_and_hold_out(arguments: Sequence[str]) -> tuple[set[str], bool]:
    """Return the settings that a run's method has, and whether the run holds images out."""
    layers = Layers(arguments)
    if layers.model.method is None:
        raise UserError("No method is set. Name a config that has one, or give the flag `model`.")
    holds_out = str(layers.data.get("validation_fraction") or 0) not in ("0", "0.0")
    return set(setting_types(layers.model.method)), holds_out


def _applies(key: str, settings: Collection[str]) -> bool:
    """A method that lacks a setting, as class means lack a rate, is not searched over it."""
    section, _, rest = key.partition(".")
    return section != "model" or not rest or rest.partition(".")[0] in settings


def _check_count_and_folders(cells: Sequence[Cell]) -> None:
    count = sum(math.prod(map(len, cell.search.values())) + len(cell.seeds) for cell in cells)
    if not 0 < count <= MAX_RUNS:
        raise UserError(f"The study has about {count:,} runs, but must have 1 to {MAX_RUNS:,}.")
    by_folder: dict[str, StudyJob] = {}
    for cell in cells:
        for job in cell.trials() + cell.finals(cell.settings[0]):
            other = by_folder.setdefault(job.name.casefold(), job)
            if other is not job:
                raise UserError(
                    f"'{other.experiment}' and '{job.experiment}' would share the folder "
                    f"{job.folder}. Give one another name."
                )
