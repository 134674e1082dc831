"""Reading run folders for a report. No checkpoint is opened."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cl_lightning.config.yaml_files import read_yaml
from cl_lightning.core.errors import UserError, first_line
from cl_lightning.core.settings import Role
from cl_lightning.data.streams.class_order import follows_seed
from cl_lightning.metrics.curves import accuracy_curve
from cl_lightning.plots.accuracy_matrix import accuracy_matrix_png
from cl_lightning.reporting.columns import LABELS, number_at
from cl_lightning.runs.config import flatten, keys_with
from cl_lightning.runs.folder import CONFIG, PICTURE, RESULTS
from cl_lightning.runs.migrations import upgrade_config
from cl_lightning.runs.results import read_results

#: The trainer's settings that make runs differ by more than their seeds.
_OF_TRAINER = ("accumulate_grad_batches", "limit_train_batches", "check_val_every_n_epoch")


@dataclass(frozen=True)
class RunSummary:
    """What a report knows of a run. Before the end of its first task, that is only its config.

    Attributes:
        settings: The model's and the data's settings, without those that name a place.
        conditions: What must be equal for a fair comparison, by its name in a warning.
        metrics: The usual metrics, "minutes", and "accuracy/SET" after the last task.
        split: Whether the metrics are from "test" or "validation" images.
        identity: What seeds of one experiment share, beside `settings`.
        results: The content of `results.json`.
        replicate: What tells it from the other runs of its row that have its seed.
        seed_draws_stream: Whether another seed gives another order of classes or tasks.
        epochs: For each task, the epochs on its images.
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
    results: dict[str, Any] = field(default_factory=dict)
    replicate: str = ""
    seed_draws_stream: bool = False
    epochs: list[int] = field(default_factory=list)

    @property
    def classes(self) -> frozenset[str]:
        return frozenset(self.results["provenance"]["class_order"])

    @property
    def images_in_any_order(self) -> Any:
        """What tells its images from others. Without a hash of them, only their classes do."""
        return self.results["provenance"].get("images_hash") or sorted(self.classes)

    @property
    def is_extension(self) -> bool:
        return bool(self.results["provenance"].get("parent"))

    @property
    def is_blurry(self) -> bool:
        return "anytime_curve" in self.results

    def metric(self, name: str) -> float | None:
        """Return the number that a column of this name shows, if the run has it."""
        return self.metrics[name] if name in self.metrics else number_at(self.results, name)

    def curve(self, pooled: bool = False) -> list[float | None]:
        """Return the accuracy after each task: the mean of the sets so far, or of their images.

        A blurry stream's tasks differ from seed to seed, so it gives its periodic evaluations.
        """
        if self.is_blurry:
            return [accuracy for _, accuracy in self.results["anytime_curve"]]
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
    if settings.get("data.datasets"):  # Orders of the same data sets are replicates.
        listed = [dataset["name"] for dataset in settings["data.datasets"]]
        settings["data.task_order"] = sorted(settings.get("data.task_order") or listed)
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
    data = _data_settings(provenance)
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
        results=results,
        replicate=", ".join(tasks) if _has_ordered_tasks(data) else "",
        seed_draws_stream=_seed_draws_tasks(provenance) or follows_seed(data.get("class_order")),
        epochs=_epochs(results),
    )


def _data_settings(provenance: Any) -> dict[str, Any]:
    """Return the config's `data` section. An earlier release's results may come without one."""
    return provenance["settings"]["data"] if provenance["settings"] else {}


def _conditions(results: Any) -> dict[str, Any]:
    provenance = results["provenance"]
    return {
        "backbone": provenance["weights"]["sha256"],
        "images": provenance.get("images_hash"),
        "split": (provenance["split_hash"], results["evaluation_split"]),
        "scenario": results["scenario"],
        "precision": provenance["precision"],
        "TF32": provenance["tf32"],
        "shortcuts": provenance["shortcuts"],
        # An unfinished run lists only the classes so far.
        "class order": provenance["class_order"] if results["finished"] else None,
    }


def _identity(results: Any, conditions: dict[str, Any]) -> dict[str, Any]:
    provenance = results["provenance"]
    data = _data_settings(provenance)
    identity = {name: conditions[name] for name in ("backbone", "precision", "TF32", "shortcuts")}
    if not provenance["settings"] or _seed_draws_tasks(provenance):
        # Where the seed draws the stream, only these tell one data set from another.
        identity["images"] = sorted(provenance["class_order"]), _scored_images(results)
    elif follows_seed(data["class_order"]):
        # Under `max_classes`, the seed also chooses the classes.
        identity["images"] = None if data["max_classes"] else provenance["images_hash"]
    else:
        identity["images"] = provenance["split_hash"]
    return identity | {"method": results["method"], "code": provenance["code"] or None}


def _scored_images(results: Any) -> int:
    """Count the images that a run is scored on. Several tasks may share a set."""
    size_of = dict(zip(results["evaluation_sets"], results["evaluation_sizes"], strict=False))
    return sum(size or 0 for size in size_of.values())


def _seed_draws_tasks(provenance: Any) -> bool:
    """Tell whether the run's seed orders the tasks, or chooses their training images."""
    data = _data_settings(provenance)
    draws_shots = data.get("shots") and not provenance.get("listed_shots")
    is_drawn = data.get("scenario") == "blurry" or draws_shots or data.get("imbalance_ratio")
    if is_drawn and data["stream_seed"] is None:
        return True
    return bool(data.get("shuffle_tasks") or data.get("borrowed_percent"))


def _has_ordered_tasks(data: dict[str, Any]) -> bool:
    """Tell whether the tasks are data sets in an order that the user has given."""
    if data.get("source") != "datasets":
        return False
    return not data["shuffle_tasks"] and data["scenario"] != "blurry"


def _epochs(results: Any) -> list[int]:
    """Return what the run has counted, or else what its settings say."""
    if results.get("epochs"):
        return list(map(int, results["epochs"]))
    config = results["provenance"]["settings"]
    epochs = config["model"]["init_args"].get("epochs") if config else None
    if not isinstance(epochs, int):
        return []
    return [min(epochs, 1) if config["data"]["online"] else epochs]


def _metrics(results: Any) -> dict[str, float | None]:
    metrics = {name: _number(results[name]) for name in (*LABELS, "stored_parameters")}
    metrics["cost/trainable_parameters"] = number_at(results, "trainable_parameters")
    final_row = results["accuracy_matrix"][-1]
    for name, accuracy in zip(results["evaluation_sets"], final_row, strict=True):
        metrics[f"accuracy/{name}"] = _number(accuracy)
    metrics["minutes"] = sum(sum(seconds.values()) for seconds in results["seconds"]) / 60
    return metrics


def _number(value: Any) -> float | None:
    return None if value is None else float(value)
