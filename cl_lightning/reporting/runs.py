"""Reading run folders for a report. No checkpoint is opened."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from cl_lightning.core.errors import UserError, first_line
from cl_lightning.core.settings import Role
from cl_lightning.engine.storage.results import FORMAT_VERSION
from cl_lightning.engine.storage.run_config import flatten, keys_with
from cl_lightning.engine.storage.run_folder import CONFIG, PICTURE, RESULTS
from cl_lightning.metrics.accuracy import mean
from cl_lightning.plots.accuracy_matrix import accuracy_matrix_png

#: The figures of `results.json` that a report averages.
METRICS = ("final_average_accuracy", "cumulative_average_accuracy", "forgetting")


@dataclass(frozen=True)
class Run:
    """What a report knows of a run. Before the end of its first task, that is only its config.

    Attributes:
        settings: The model's and the data's settings, without those that name a place.
        conditions: What must be equal for a fair comparison, by its name in a warning.
        figures: `METRICS`, "minutes" and "stored_parameters".
    """

    folder: Path
    experiment: str
    seed: int | None
    finished: bool
    settings: Any
    conditions: dict[str, str]
    figures: dict[str, float | None]
    tasks: list[str]
    sets: list[str]
    matrix: list[list[float | None]]

    def curve(self) -> list[float | None]:
        """Return the average accuracy after each task, over the sets that had begun."""
        first = [
            next((t for t, x in enumerate(c) if x is not None), 0)
            for c in zip(*self.matrix, strict=True)
        ]
        if len(self.sets) == len(self.tasks):
            first = list(range(len(self.sets)))
        return [
            mean([x for x, start in zip(row, first, strict=True) if start <= task])
            for task, row in enumerate(self.matrix)
        ]

    def pictures(self) -> dict[str, bytes]:
        """Return the accuracy matrix, and the method's own pictures."""
        files = [x for x in sorted(self.folder.glob("*.png")) if x.name != PICTURE and x.is_file()]
        own = {x.stem: png for x in files if (png := x.read_bytes()).startswith(b"\x89PNG")}
        return {"accuracy matrix": accuracy_matrix_png(self.matrix, self.tasks, self.sets)} | own


def find_runs(paths: Sequence[Path]) -> list[Run]:
    """Read runs, each given by its folder, a file in it, or the folder that holds it."""
    folders: list[Path] = []
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        places = [path.parent] if path.is_file() else [path] if _is_run(path) else path.iterdir()
        if not (found := sorted(filter(_is_run, places))):
            raise UserError(f"{path} is no run folder and holds none: there is no {RESULTS}.")
        folders += found
    return [_read(folder) for folder in dict.fromkeys(x.resolve() for x in folders)]


def _is_run(folder: Path) -> bool:
    return (folder / RESULTS).is_file() or (folder / CONFIG).is_file()


def _read(folder: Path) -> Run:
    file = folder / CONFIG
    try:
        config = yaml.safe_load(file.read_bytes()) if file.exists() else {}
        settings = _settings(config)
        if not (folder / RESULTS).exists():
            name, seed = str(config["experiment"]), int(config["seed_everything"])
            return Run(folder, name, seed, False, settings, {}, {}, [], [], [])
        file = folder / RESULTS
        return _from_results(folder, json.loads(file.read_bytes()), config, settings)
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from error
    except KeyError as error:
        raise UserError(f"{file} is not from a cl-lightning run: it lacks {error}.") from error
    except (ValueError, TypeError, AttributeError, RecursionError, yaml.YAMLError) as error:
        raise UserError(f"{file} is damaged: {first_line(error)}.") from error


def _settings(config: dict[str, Any]) -> Any:
    settings = flatten({name: config.get(name, {}) for name in ("model", "data")})
    return settings | dict.fromkeys(keys_with(Role.FREE))


def _from_results(folder: Path, results: Any, config: dict[str, Any], settings: Any) -> Run:
    if (version := results["format_version"]) > FORMAT_VERSION:
        raise UserError(f"{folder / RESULTS} has format {version}. Upgrade cl-lightning.")
    source, sets = results["provenance"], [str(x) for x in results["evaluation_sets"]]
    tasks = [str(x) for x in results.get("tasks", sets)]
    matrix = [[_number(x) for x in row] for row in results["accuracy_matrix"]]
    if not sets or [len(row) for row in matrix] != [len(sets)] * len(tasks):
        raise ValueError("accuracy_matrix does not fit the tasks and evaluation_sets")
    conditions = {
        "backbone": source["weights"]["sha256"],
        "split": (source["split_hash"], results["evaluation_split"]),
        "scenario": results["scenario"],
        "image size": config.get("data", {}).get("image_size"),
        "precision": source.get("precision", config.get("trainer", {}).get("precision")),
        "TF32": source.get("tf32", False),
        "shortcuts": source.get("shortcuts", {}),
        # An unfinished run lists only the classes so far.
        "class order": source["class_order"] if results["finished"] else None,
    }
    figures = {name: _number(results[name]) for name in (*METRICS, "stored_parameters")}
    figures["minutes"] = sum(sum(times.values()) for times in results["seconds"]) / 60
    return Run(
        folder=folder,
        experiment=str(results["experiment"]),
        seed=int(source["seed"]),
        finished=bool(results["finished"]),
        settings=settings if config else None,
        conditions={name: repr(x) for name, x in conditions.items() if x is not None},
        figures=figures,
        tasks=tasks,
        sets=sets,
        matrix=matrix,
    )


def _number(value: Any) -> float | None:
    return None if value is None else float(value)
