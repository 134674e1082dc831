"""Reading run folders for a report. No checkpoint is opened."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cl_lightning.config.files import read_yaml
from cl_lightning.core.errors import UserError, first_line
from cl_lightning.core.settings import Role
from cl_lightning.metrics.curves import accuracy_curve
from cl_lightning.plots.accuracy_matrix import accuracy_matrix_png
from cl_lightning.runs.config import flatten, keys_with
from cl_lightning.runs.folder import CONFIG, PICTURE, RESULTS
from cl_lightning.runs.migrations import upgrade_config
from cl_lightning.runs.results import read_results

#: The figures of `results.json` that are averaged, with their names in a table.
LABELS = {
    "final_average_accuracy": "final accuracy",
    "cumulative_average_accuracy": "cumulative accuracy",
    "forgetting": "forgetting",
    "last_accuracy": "Last",
    "average_incremental_accuracy": "Average",
    "pooled_accuracy": "pooled accuracy",
    "backward_transfer": "backward transfer",
}
#: What a run costs: each figure's name in a table, its unit there, and its decimals.
COSTS = {"minutes": ("minutes", 1, 1), "stored_parameters": ("stored (M)", 1e6, 2)}
#: The trainer's settings that make runs differ by more than their seeds.
_OF_TRAINER = ("accumulate_grad_batches", "limit_train_batches", "check_val_every_n_epoch")


def label_of(metric: str) -> str:
    """Return a figure's name in a table."""
    kind, _, rest = metric.partition("/")
    if kind == "readouts":
        name, _, figure = rest.partition("/")
        return f"{name}: {LABELS[figure]}"
    return rest or (COSTS[metric][0] if metric in COSTS else LABELS[metric])


def is_better(metric: str, first: float, second: float) -> bool:
    return first < second if metric.endswith("forgetting") or metric in COSTS else first > second


@dataclass(frozen=True)
class RunSummary:
    """What a report knows of a run. Before the end of its first task, that is only its config.

    Attributes:
        settings: The model's and the data's settings, without those that name a place.
        conditions: What must be equal for a fair comparison, by its name in a warning.
        figures: Those of `LABELS`, also as "readouts/NAME/FIGURE"; "accuracy/SET" after the last
            task; "minutes" and "stored_parameters".
        split: Whether the figures are from "test" or "validation" images.
        identity: What seeds of one experiment share, beside `settings`.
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
    sizes: list[int] = field(default_factory=list)
    empty_sets: list[str] = field(default_factory=list)
    split: str = "test"
    identity: dict[str, Any] = field(default_factory=dict)

    def curve(self, pooled: bool = False) -> list[float | None]:
        """Return the accuracy after each task: the mean of the sets so far, or of their images."""
        empty = {index for index, name in enumerate(self.sets) if name in self.empty_sets}
        return accuracy_curve(self.matrix, self.sizes if pooled else [1] * len(self.sets), empty)

    def pictures(self) -> dict[str, bytes]:
        """Return the accuracy matrix, and the method's own pictures."""
        files = [x for x in sorted(self.folder.glob("*.png")) if x.name != PICTURE and x.is_file()]
        own = {x.stem: png for x in files if (png := x.read_bytes()).startswith(b"\x89PNG")}
        return {
            "accuracy matrix": accuracy_matrix_png(self.matrix, self.tasks, self.sets, self.split)
        } | own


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
        if not (found := sorted(filter(_is_run, places))):
            raise UserError(f"{path} is no run folder and holds none: there is no {RESULTS}.")
        folders += found
    return [read_run(folder) for folder in dict.fromkeys(x.resolve() for x in folders)]


def _is_run(folder: Path) -> bool:
    return (folder / RESULTS).is_file() or (folder / CONFIG).is_file()


def read_run(folder: Path) -> RunSummary:
    file = folder / RESULTS if (folder / RESULTS).exists() else folder / CONFIG
    try:
        if file.name == RESULTS:
            return _from_results(folder, read_results(file))
        config = upgrade_config(read_yaml(file), file)
        name, seed = str(config["experiment"]), int(config["seed_everything"])
        return RunSummary(folder, name, seed, False, _settings(config), {}, {}, [], [], [])
    except KeyError as error:
        raise UserError(f"{file} is not from a cl-lightning run: it lacks {error}.") from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"{file} is damaged: {first_line(error)}.") from error


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    settings = flatten({"model": config["model"], "data": config["data"]})
    settings |= {f"trainer.{key}": config["trainer"].get(key) for key in _OF_TRAINER}
    return settings | dict.fromkeys(keys_with(Role.FREE))


def _from_results(folder: Path, results: Any) -> RunSummary:
    source, sets = results["provenance"], [str(x) for x in results["evaluation_sets"]]
    config = source["settings"]
    tasks = [str(x) for x in results["tasks"]]
    matrix = [[_number(x) for x in row] for row in results["accuracy_matrix"]]
    if not sets or [len(row) for row in matrix] != [len(sets)] * len(tasks):
        raise ValueError("accuracy_matrix does not fit the tasks and evaluation_sets")
    data = config["data"] if config else {}
    conditions = {
        "backbone": source["weights"]["sha256"],
        "split": (source["split_hash"], results["evaluation_split"]),
        "scenario": results["scenario"],
        "image size": data.get("image_size"),
        "position span": float(data["position_span"]) if config else None,
        "precision": source["precision"],
        "TF32": source["tf32"],
        "shortcuts": source["shortcuts"],
        # An unfinished run lists only the classes so far.
        "class order": source["class_order"] if results["finished"] else None,
    }
    figures = {name: _number(results[name]) for name in (*LABELS, "stored_parameters")}
    figures |= {f"accuracy/{name}": x for name, x in zip(sets, matrix[-1], strict=True)}
    for name, own in results["readouts"].items():
        figures |= {f"readouts/{name}/{key}": _number(own.get(key)) for key in LABELS}
    # Where the seed draws the stream, only the classes tell one data set from another.
    drawn = data.get("shuffle_tasks") or data.get("borrowed_percent") or not config
    identity = {name: conditions[name] for name in ("backbone", "precision", "TF32", "shortcuts")}
    identity["images"] = sorted(source["class_order"]) if drawn else source["split_hash"]
    identity |= {"method": results["method"], "code": source["code"] or None}
    figures["minutes"] = sum(sum(times.values()) for times in results["seconds"]) / 60
    return RunSummary(
        folder=folder,
        experiment=str(results["experiment"]),
        seed=int(source["seed"]),
        finished=bool(results["finished"]),
        settings=_settings(config) if config else None,
        conditions={name: repr(x) for name, x in conditions.items() if x is not None},
        figures=figures,
        tasks=tasks,
        sets=sets,
        matrix=matrix,
        sizes=[int(x) for x in results["evaluation_sizes"]],
        empty_sets=list(results["empty_sets"]),
        split=str(results["evaluation_split"]),
        identity=identity,
    )


def _number(value: Any) -> float | None:
    return None if value is None else float(value)
