"""What a study file says, once it has been checked."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cl_lightning
from cl_lightning.config.files import find_config
from cl_lightning.core.errors import UserError
from cl_lightning.reporting.study import Layout
from cl_lightning.studies.equal import EqualBudget

MAX_RUNS = 10_000
_SET_BY_THE_STUDY = ("seed_everything", "experiment", "trainer.default_root_dir")

#: The name of a config or a method, or one flag with its value.
Part = str | tuple[str, Any]
#: The values to try, by their flag.
Search = dict[str, list[Any]]


@dataclass(frozen=True)
class Experiment:
    """A row of the table.

    Attributes:
        only: Its data sets, if it does not run on all.
        per_data: By a data set's name, what takes the place of `parts` there.
        search_from: The row whose search chooses this one's settings too.
        reference: Whether it is set apart, and not ranked.
    """

    parts: list[Part]
    search: Search
    seeds: list[int]
    only: list[str] | None
    per_data: dict[str, list[Part]]
    search_from: str | None
    reference: bool


@dataclass(frozen=True)
class Study:
    """Experiments × data sets, and how their table is made.

    Attributes:
        data: The columns by name. Without any, there is one that is called "".
        shared: What `set` gives to every run.
        search_on: What the trials get besides, such as a shorter stream.
        equal: What all rows get alike, whatever their configs say.
        replicates: By name, parts with each of which every seed runs. Without any, there is one
            that is called "".
    """

    path: Path
    experiments: dict[str, Experiment]
    data: dict[str, list[Part]]
    shared: list[Part]
    search_on: list[Part]
    equal: EqualBudget
    replicates: dict[str, list[Part]]
    executor: dict[str, Any]
    layout: Layout

    @property
    def places(self) -> list[tuple[str, str]]:
        """The row and the column of each cell of the table."""
        places = []
        for name, experiment in self.experiments.items():
            for data in self.data:
                if not experiment.only or data in experiment.only:
                    places.append((name, data))
        return places

    def arguments(self, parts: Sequence[Part], data: str, modules: Collection[str]) -> list[str]:
        """Return parts as flags of `fit`.

        In a config's name, {data} stands for the data set's name, up to a slash if it has one.
        """
        flags = []
        for part in parts:
            if isinstance(part, str):
                name = part.replace("{data}", data.partition("/")[0])
                flags.append(self._flag_for_name(name, modules))
            else:
                key, value = part
                flags.append(as_flag(key, value))
        return flags

    def _flag_for_name(self, name: str, modules: Collection[str]) -> str:
        if name in cl_lightning.__all__ or name.rpartition(".")[0] in modules:
            return f"--model={name}"
        # As in a config's `extends`, but the working folder counts too.
        folder = self.path.parent if (self.path.parent / name).is_file() else Path()
        return f"--config={find_config(name, folder)}"


def as_flag(key: str, value: Any) -> str:
    return f"--{key}={as_text(value)}"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def refuse_reserved_flag(key: str) -> None:
    if key in _SET_BY_THE_STUDY:
        raise UserError(f"The study sets {key} itself: see `seeds`, `experiments` and --out.")
