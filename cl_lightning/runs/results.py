"""The content of `results.json`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from cl_lightning.core.configured import class_path
from cl_lightning.core.errors import UserError, first_line
from cl_lightning.core.task import Task
from cl_lightning.data.streams.copies import Copies
from cl_lightning.data.streams.stream import TaskStream
from cl_lightning.methods.bases.method import Method
from cl_lightning.metrics.accuracy import AccuracyMatrix, percent
from cl_lightning.metrics.cross_validation import CROSS_VALIDATION
from cl_lightning.runs.checkpoint import Checkpoint
from cl_lightning.runs.config import without_places
from cl_lightning.runs.cross_validation import cross_validation_results
from cl_lightning.runs.migrations import FORMAT_VERSION, upgrade_results
from cl_lightning.runs.plan import RunState
from cl_lightning.runs.stream_metrics import stream_metrics
from cl_lightning.runs.versions import code_commit, package_commit, package_versions


def make_results(
    method: Method,
    stream: TaskStream | None,
    state: RunState,
    config: dict[str, Any],
    experiment: str,
    arithmetic: dict[str, Any],
) -> dict[str, Any]:
    """Collect the results after the method's latest task. A run of `edit` has no `stream`."""
    data = config["data"]
    matrix = AccuracyMatrix(state.reported_counts, method.tasks)
    readouts = {
        name: AccuracyMatrix(rows, method.tasks) for name, rows in state.readout_counts.items()
    }
    results = {
        "format_version": FORMAT_VERSION,
        "experiment": experiment,
        "method": class_path(type(method)),
        "scenario": data["scenario"],
        "finished": len(state.counts) == state.end_task,
        "evaluation_split": "validation" if data["validation_fraction"] else "test",
        "tasks": [task.name for task in method.tasks],
        "evaluation_sets": matrix.sets,
        "evaluation_sizes": matrix.sizes,
        "empty_sets": matrix.empty_sets,
        "accuracy_matrix": matrix.square,
        **stream_metrics(stream, method.tasks, state),
        "pooled_curve": matrix.pooled_curve,
        "forgetting_released": matrix.forgetting_released,
        "readouts": {
            name: {"accuracy_matrix": readout.square}
            | stream_metrics(stream, method.tasks, state, name)
            for name, readout in readouts.items()
        },
        **(
            {"extension": _extension(state.extension_counts)}
            if state.extension_counts.get("new")
            else {}
        ),
        "diagnostics": state.diagnostics[-1] | method.diagnostics(),
        "diagnostics_per_task": state.diagnostics,
        "trainable_parameters": state.trainable_parameters,
        "stored_parameters": sum(tensor.numel() for tensor in method.learned_state().values()),
        "cost": _cost(method, state),
        "epochs": state.epochs,
        "rehearses": method.rehearses,
        "rehearsed_images": state.rehearsed_images,
        "seconds": [{} for _ in range(state.first_task)] + state.seconds,
        "train_images_per_second": (
            state.trained_images / state.training_seconds if state.training_seconds else None
        ),
        "provenance": {
            "weights": {"name": method.backbone.name, "sha256": method.backbone.weights_hash},
            "split_hash": state.split_hash,
            "split_by_content": state.split_by_content,
            "content_hash": state.content_hash,
            "images_hash": state.images_hash,
            "test_split": stream.test_split if stream else "source",
            "skipped_images": stream.skipped_images if stream else 0,
            "copies": (stream.copies if stream else Copies()).counts(),
            "class_order": method.class_names,
            "online": data["online"],
            "listed_shots": data["shot_list"] is not None,
            "seed": config["seed_everything"],
            "versions": package_versions(),
            "commit": package_commit(),
            "code": state.code,
            "code_commit": code_commit(*state.code),
            **arithmetic,
            "parent": state.parent,
            "settings": without_places(config),
        },
    }
    estimate = cross_validation_results(method, state)
    if estimate is not None:
        results["cross_validation"] = estimate
        if state.reports_cross_validation:
            results["evaluation_split"] = CROSS_VALIDATION
            if "extension" in estimate:
                results["extension"] = estimate["extension"]
    return results


def read_results(path: Path) -> dict[str, Any]:
    """Read the `results.json` of any release, in the present format."""
    try:
        return upgrade_results(json.loads(path.read_bytes()), path)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except KeyError as error:
        raise UserError(f"{path} is not from a cl-lightning run: it lacks {error}.") from error
    except (ValueError, TypeError, AttributeError, IndexError, RecursionError) as error:
        raise UserError(f"{path} is damaged: {first_line(error)}.") from error


def read_results_of(checkpoint: Checkpoint, path: Path) -> dict[str, Any] | None:
    """Return a checkpoint's `results.json`, or None if it is missing, damaged or another run's."""
    state = RunState(**checkpoint["run_state"])
    tasks = [Task(**task) for task in checkpoint["tasks"]]
    readouts = {
        name: AccuracyMatrix(rows, tasks).square for name, rows in state.readout_counts.items()
    }
    with suppress(UserError, KeyError, TypeError):
        results = read_results(path)
        stored = {name: readout["accuracy_matrix"] for name, readout in results["readouts"].items()}
        if (
            results["finished"] == state.finished
            and results["method"] == checkpoint["config"]["model"]["class_path"]
            and results["provenance"]["seed"] == checkpoint["config"]["seed_everything"]
            and results["provenance"]["split_hash"] == state.split_hash
            and results["accuracy_matrix"] == AccuracyMatrix(state.reported_counts, tasks).square
            and stored == readouts
        ):
            return results
    return None


def _cost(method: Method, state: RunState) -> dict[str, float | None]:
    """Old images that a method rehearses count as stored, at a byte for each value that it sees."""
    tensor_bytes = sum(tensor.nbytes for tensor in method.learned_state().values())
    image_bytes = state.rehearsed_images * 3 * method.backbone.image_size**2
    return {
        "trainable_parameters": state.trainable_parameters,
        "stored_bytes": tensor_bytes + image_bytes,
        "train_gflops": None if state.train_flops is None else state.train_flops / 1e9,
        "test_gflops_per_image": None if state.test_flops is None else state.test_flops / 1e9,
        "peak_memory_bytes": state.peak_memory_bytes or None,
    }


def _extension(counts: dict[str, tuple[int, int]]) -> dict[str, Any]:
    before, after, new = (counts.get(part, (0, 0)) for part in ("old_before", "old_after", "new"))
    # A run that was resumed after some of the old images had gone has scored others before.
    comparable = percent(*before) if before[1] == after[1] else None
    return {
        "old_classes": {"images": after[1], "before": comparable, "after": percent(*after)},
        "new_classes": {"images": new[1], "before": None, "after": percent(*new)},
    }
