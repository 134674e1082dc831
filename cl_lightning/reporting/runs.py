"""Reading run folders for a report. No checkpoint is opened."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from cl_lightning.config.yaml_files import read_yaml
from cl_lightning.core.errors import UserError, first_line
from cl_lightning.core.settings import Role
from cl_lightning.metrics.curves import accuracy_curve
from cl_lightning.plots.accuracy_matrix import accuracy_matrix_png
from cl_lightning.runs.config import flatten, keys_with
from cl_lightning.runs.folder import CONFIG, PICTURE, RESULTS
from cl_lightning.runs.migrations import upgrade_config
from cl_lightning.runs.results import read_results


class Cost(NamedTuple):
    """How a table shows something that a run costs."""

    label: str
    unit: float
    digits: int


#: The metrics of `results.json` that are averaged, with their names in a table.
LABELS = {
    "final_average_accuracy": "final accuracy",
    "cumulative_average_accuracy": "cumulative accuracy",
    "forgetting": "forgetting",
    "last_accuracy": "Last",
    "average_incremental_accuracy": "Average",
    "pooled_accuracy": "pooled accuracy",
    "backward_transfer": "backward transfer",
}
COSTS = {"minutes": Cost("minutes", 1, 1), "stored_parameters": Cost("stored (M)", 1e6, 2)}
#: The trainer's settings that make runs differ by more than their seeds.
_OF_TRAINER = ("accumulate_grad_batches", "limit_train_batches", "check_val_every_n_epoch")


def label_of(metric: str) -> str:
    """Return a metric's name in a table."""
    if metric.startswith("readouts/"):
        _, readout, name = metric.split("/")
        return f"{readout}: {LABELS[name]}"
    if metric.startswith("accuracy/"):
        return metric.removeprefix("accuracy/")
    return COSTS[metric].label if metric in COSTS else LABELS[metric]


def is_better(metric: str, first: float, second: float) -> bool:
    lower_is_better = metric.endswith("forgetting") or metric in COSTS
    return first < second if lower_is_better else first > second


@dataclass(frozen=True)
class RunSummary:
    """What a report knows of a run. Before the end of its first task, that is only its config.

    Attributes:
        settings: The model's and the data's settings, without those that name a place.
        conditions: What must be equal for a fair comparison, by its name in a warning.
        metrics: Those of `LABELS`, also as "readouts/NAME/METRIC"; "accuracy/SET" after the last
            task; "minutes" and "stored_parameters".
        split: Whether the metrics are from "test" or "validation" images.
        identity: What seeds of one experiment share, beside `settings`.
    """

    folder: Path
    experiment: str
    seed: int | None
    finished: bool
    settings: Any
    conditions: dict[str, str]
    metrics: dict[str, float | None]
    tasks: list[str]
    sets: list[str]
    matrix: list[list[float | None]]
    sizes: list[int] = field(default_factory=list)
    empty_sets: list[str] = field(default_factory=list)
    split: str = "test"
    identity: dict[str, Any] = field(default_factory=dict)

    def curve(self, pooled: bool = False) -> list[float | None]:
        """Return the accuracy after each task: the mean of the sets so far, or of their images."""
        empty = {index for index, name in enumerate(self.sets) if name in self.empty_sets}
        return accuracy_curve(self.matrix, self.sizes if pooled else [1] * len(self.sets), empty)

    def plots(self) -> dict[str, bytes]:
        """Return the accuracy matrix, and the plots that the method has drawn, as PNG."""
        matrix = accuracy_matrix_png(self.matrix, self.tasks, self.sets, self.split)
        plots = {"accuracy matrix": matrix}
        for file in sorted(self.folder.glob("*.png")):
            if file.name != PICTURE and file.is_file():
                content = file.read_bytes()
                if content.startswith(b"\x89PNG"):
                    plots[file.stem] = content
        return plots


def find_runs(paths: Sequence[Path]) -> list[RunSummary]:
    """Read runs, each given by its folder, a file in it, or the folder that holds it."""
    folders: list[Path] = []
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        if path.is_file():
            places = [path.parent]
        elif _is_run(path):
            places = [path]
        else:  # A study keeps its runs one folder down.
            places = [*path.iterdir(), *path.glob("runs/*")]
        found = sorted(filter(_is_run, places))
        if not found:
            raise UserError(f"{path} is no run folder and holds none: there is no {RESULTS}.")
        folders += [folder.resolve() for folder in found]
    return [read_run(folder) for folder in dict.fromkeys(folders)]


def _is_run(folder: Path) -> bool:
    return (folder / RESULTS).is_file() or (folder / CONFIG).is_file()


def read_run(folder: Path) -> RunSummary:
    file = folder / RESULTS if (folder / RESULTS).exists() else folder / CONFIG
    try:
        if file.name == RESULTS:
            return _from_results(folder, read_results(file))
        return _from_config(folder, upgrade_config(read_yaml(file), file))
    except KeyError as error:
        raise UserError(f"{file} is not from a cl-lightning run: it lacks {error}.") from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"{file} is damaged: {first_line(error)}.") from error


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    settings = flatten({"model": config["model"], "data": config["data"]})
    settings |= {f"trainer.{key}": config["trainer"].get(key) for key in _OF_TRAINER}
    return settings | dict.fromkeys(keys_with(Role.FREE))


def _from_config(folder: Path, config: dict[str, Any]) -> RunSummary:
    return RunSummary(
        folder=folder,
        experiment=str(config["experiment"]),
        seed=int(config["seed_everything"]),
        finished=False,
        settings=_settings(config),
        conditions={},
        metrics={},
        tasks=[],
        sets=[],
        matrix=[],
    )


def _from_results(folder: Path, results: Any) -> RunSummary:
    provenance = results["provenance"]
    config = provenance["settings"]
    sets = list(map(str, results["evaluation_sets"]))
    tasks = list(map(str, results["tasks"]))
    matrix = [list(map(_number, row)) for row in results["accuracy_matrix"]]
    if not sets or [len(row) for row in matrix] != [len(sets)] * len(tasks):
        raise ValueError("accuracy_matrix does not fit the tasks and evaluation_sets")
    conditions = _conditions(results)
    return RunSummary(
        folder=folder,
        experiment=str(results["experiment"]),
        seed=int(provenance["seed"]),
        finished=bool(results["finished"]),
        settings=_settings(config) if config else None,
        conditions={name: repr(value) for name, value in conditions.items() if value is not None},
        metrics=_metrics(results),
        tasks=tasks,
        sets=sets,
        matrix=matrix,
        sizes=list(map(int, results["evaluation_sizes"])),
        empty_sets=list(results["empty_sets"]),
        split=str(results["evaluation_split"]),
        identity=_identity(results, conditions),
    )


def _conditions(results: Any) -> dict[str, Any]:
    provenance = results["provenance"]
    config = provenance["settings"]
    return {
        "backbone": provenance["weights"]["sha256"],
        "split": (provenance["split_hash"], results["evaluation_split"]),
        "scenario": results["scenario"],
        "image size": config["data"].get("image_size") if config else None,
        "position span": float(config["data"]["position_span"]) if config else None,
        "precision": provenance["precision"],
        "TF32": provenance["tf32"],
        "shortcuts": provenance["shortcuts"],
        # An unfinished run lists only the classes so far.
        "class order": provenance["class_order"] if results["finished"] else None,
    }


def _identity(results: Any, conditions: dict[str, Any]) -> dict[str, Any]:
    provenance = results["provenance"]
    data = provenance["settings"]["data"] if provenance["settings"] else None
    identity = {name: conditions[name] for name in ("backbone", "precision", "TF32", "shortcuts")}
    if data is None or data.get("shuffle_tasks") or data.get("borrowed_percent"):
        # Where the seed draws the stream, only the classes tell one data set from another.
        identity["images"] = sorted(provenance["class_order"])
    else:
        identity["images"] = provenance["split_hash"]
    return identity | {"method": results["method"], "code": provenance["code"] or None}


def _metrics(results: Any) -> dict[str, float | None]:
    metrics = {name: _number(results[name]) for name in (*LABELS, "stored_parameters")}
    final_row = results["accuracy_matrix"][-1]
    for name, accuracy in zip(results["evaluation_sets"], final_row, strict=True):
        metrics[f"accuracy/{name}"] = _number(accuracy)
    for readout, readout_results in results["readouts"].items():
        for name in LABELS:
            metrics[f"readouts/{readout}/{name}"] = _number(readout_results.get(name))
    metrics["minutes"] = sum(sum(seconds.values()) for seconds in results["seconds"]) / 60
    return metrics


def _number(value: Any) -> float | None:
    return None if value is None else float(value)
