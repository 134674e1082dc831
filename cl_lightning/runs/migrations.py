"""Brings what earlier releases stored into the present format. No other file knows an old shape.

Files are upgraded as they are read, and never rewritten. A setting that an old run lacks gets the
value that it had at that time, from the tables here, so that a default can change freely. The
tables are history: add to them when a setting is added, and never change a value.

The command line reads configs before it imports torch, so this module must not import it.
"""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from copy import deepcopy
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import yaml

from cl_lightning.core.errors import UserError
from cl_lightning.metrics.curves import accuracy_curve

if TYPE_CHECKING:
    from torch import Tensor, nn

#: Of checkpoints, `results.json` and `config.yaml` alike.
FORMAT_VERSION = 2

Stored = dict[str, Any]

#: The keys of `data` that a run of format 1 may lack.
FORMAT_1_DATA: Stored = {
    "interpolation": "bicubic",
    "drop_last": False,
    "datasets": None,
    "task_order": None,
    "shuffle_tasks": False,
    "borrowed_percent": 0,
    "pure_datasets": 0,
    "vtab_split": "val200",
    "extension": False,
    "task_name": None,
    "augment_on_device": False,
    "class_order": None,
    "max_classes": None,
    "reduced_decoding": None,
    "colour_profiles": None,
    "classes_per_task": None,
    "monitor_fraction": 0.0,
    "framing": "crop",
    "stretch_deep_images": False,
    "path_column": None,
    "label_column": None,
    "split_column": None,
    "group_column": None,
    "learn_unlabelled": True,
    "image_folder": None,
    "image_suffix": None,
    "encoding": None,
    "strict_manifest": False,
    "position_span": 1.0,
    "official_split": False,
    "restore_classes": None,
    "disjoint_percent": None,
    "blurry_percent": None,
    "steps_per_batch": None,
    "anytime_every_n_images": None,
    "shots": None,
    "shot_list": None,
    "imbalance_ratio": None,
    "tail_order": None,
    "stream_seed": None,
    "row_order": None,
}
FORMAT_1_AUGMENTATION: Stored = {"shift": 0.0, "auto_augment": None}
#: The arguments that a method, a callback or a readout may lack.
FORMAT_1_ARGUMENTS: dict[str, Stored] = {
    "cl_lightning.EvoPrompt": {"first_task_epochs": None},
    "cl_lightning.L2P": {"train_mask": None},
    "cl_lightning.DualPrompt": {"blurry_experts": None, "train_mask": None},
    "cl_lightning.LinearProbe": {"train_mask": None},
    "cl_lightning.Ridge": {"weighting": None},
    "cl_lightning.SLCA": {"fresh_norm": False},
    "cl_lightning.ClassifierAlignment": {
        "weight_decay": 0.0,
        "logit_norm": None,
        "mean_shrink": 0.0,
        "restart": False,
        "rank": 64,
        "first_task": False,
    },
    "cl_lightning.LinearDiscriminant": {"drift_ridge": None, "restart": False},
    "cl_lightning.TaskInference": {"rank": 64},
}
#: The trainer's settings that `config.yaml` left out as defaults, and whose defaults have changed.
FORMAT_1_TRAINER: Stored = {"compile": False, "sync_every_n_steps": 1}
FORMAT_1_PREPROCESSING: Stored = {"position_span": 1.0, "reduced_decoding": False}
#: The fields of `RunState` that a checkpoint may lack.
FORMAT_1_STATE: Stored = {
    "parent": None,
    "earlier_streams": [],
    "readout_counts": {},
    "best": None,
    "waited": 0,
    "code": {},
    "experiment": None,
    "images": [],
    "split_by_content": False,
    "cross_validation_counts": [],
    "ancestors": [],
    "edit": None,
    "keep_checkpoints": "all",
    "kept_up_to": 0,
    "pictures": ["kept_share", "task_groups", "token_masks"],
    "content_hash": None,
    "trained_images": 0,
    "training_seconds": 0.0,
    "images_hash": None,
    "epochs": [],
    "rehearsed_images": 0,
    "train_flops": None,
    "test_flops": None,
    "peak_memory_bytes": 0,
    "class_counts": {},
}
#: The trainer's settings that decided the results. `config.yaml` holds others beside them.
_FORMAT_1_DECISIVE = (
    "precision",
    "accumulate_grad_batches",
    "limit_train_batches",
    "check_val_every_n_epoch",
    "tf32",
    "readouts",
    "query_once",
    "keep_patches",
    "frozen_precision",
)
_FORMAT_1_COSINE_HEADS = {
    "first_rows": "cosine_head.weights.0",
    "first_scale": "cosine_head.scale",
    "rows": "cosine_head.weights.0",
    "scale": "cosine_head.scale",
}
_FORMAT_1_PLAIN_GELU = re.compile(
    r"(timm/)?(vit_base_patch32_clip_224\.laion400m_e32"
    r"|vit_huge_patch14_clip_224\.metaclip2_worldwide"
    r"|vit_\w+_clip_\d+\.(openai|metaclip_400m|metaclip_2pt5b|dfn2b|dfn5b))(:.+)?"
)
#: The `split_hash` of a run that had nothing to learn: an edit, or an extension by no new image.
_NO_IMAGES = hashlib.sha256().hexdigest()


def upgrade_checkpoint(checkpoint: Stored, path: Path) -> Stored:
    """Return the checkpoint that was read from `path` in the present format."""
    if "preprocessing" in checkpoint:  # In either format, it may be from before these entries.
        preprocessing = {"colour_profiles": False, "float_whites": []} | checkpoint["preprocessing"]
        checkpoint = checkpoint | {"preprocessing": preprocessing}
    for version in _versions_from(checkpoint["format_version"], path):
        checkpoint = _CHECKPOINT_STEPS[version](checkpoint, path.parent)
    state = deepcopy(FORMAT_1_STATE) | checkpoint["run_state"]
    state["earlier_streams"] = [
        stream | {"data": _data_1_to_2(stream["data"])} for stream in state["earlier_streams"]
    ]
    config = _with_later_settings(checkpoint["config"])
    return checkpoint | {"format_version": FORMAT_VERSION, "config": config, "run_state": state}


def upgrade_results(results: Stored, path: Path) -> Stored:
    """Return the `results.json` that was read from `path` in the present format."""
    for version in _versions_from(results["format_version"], path):
        results = _RESULTS_STEPS[version](results, path.parent)
    if "cost" not in results:  # Format 2 has gained keys too, and the step only adds keys.
        results = _results_1_to_2(results, path.parent)
    settings = results["provenance"]["settings"]
    provenance = results["provenance"] | {"settings": settings and _with_later_settings(settings)}
    return results | {"format_version": FORMAT_VERSION, "provenance": provenance}


def upgrade_config(config: Stored, path: Path) -> Stored:
    """Return a run's `config.yaml` as present settings. A config written by hand stays as it is."""
    config = dict(config)
    config = _with_later_settings(config)
    written_in = config.pop("format_version", 1 if _is_written_out(config) else FORMAT_VERSION)
    for version in _versions_from(written_in, path):
        config = _CONFIG_STEPS[version](config)
    return config


def upgrade_tensors(method: "nn.Module", state: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
    """Give stored tensors their present names. The method or readout has the stored tasks.

    Format 1 stored some children's tensors as their parent's own. Users' subclasses did so too,
    under any name, so only the built method can tell which tensors those are.
    """
    from cl_lightning.callbacks.classifier_alignment import ClassifierAlignment
    from cl_lightning.callbacks.linear_discriminant import LinearDiscriminant
    from cl_lightning.methods.bases.readout_method import ReadoutMethod

    inlined: dict[type[nn.Module], str] = {
        ReadoutMethod: "classifier",
        LinearDiscriminant: "readout",
        ClassifierAlignment: "kept_head",
    }
    upgraded = _cosine_head_1_to_2(method, _class_sums_to_kept_images(method, state))
    for path, module in method.named_modules():
        prefix = f"{path}." if path else ""
        for base, child in inlined.items():
            if not (isinstance(module, base) and hasattr(module, child)):
                continue
            for name in module.get_submodule(child).state_dict():
                old_name, new_name = f"{prefix}{name}", f"{prefix}{child}.{name}"
                if old_name in upgraded and new_name not in upgraded:
                    upgraded[new_name] = upgraded.pop(old_name)
    return upgraded


def upgrade_wandb_mark(mark: Any) -> Stored:
    """Return the content of `.wandb-step`, which format 1 could hold as a bare step."""
    return {"step": mark} if isinstance(mark, int) else mark


def _versions_from(version: Any, path: Path) -> range:
    if not isinstance(version, int) or version < 1:
        raise UserError(f"{path} is damaged: its format_version is {version!r}.")
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format {version}, but this version of cl-lightning reads formats up to "
            f"{FORMAT_VERSION}. Upgrade cl-lightning."
        )
    return range(version, FORMAT_VERSION)


def _with_later_settings(config: Stored) -> Stored:
    """Give a config that a run of any format has written out the settings that came after it."""
    if not _is_written_out(config):
        return config
    sections = {
        "model": _arguments_1_to_2(config["model"]),
        "data": _data_1_to_2(config["data"]),
        "trainer": _arguments_1_to_2(config["trainer"]),
    }
    return config | _without_class_sums(sections)


# From sums for each class to a feature for each image. Formats 1 and 2 have both held the sums.


def _without_class_sums(value: Any) -> Any:
    """Give each whitened classifier that is described in `value` its present arguments."""
    if not isinstance(value, dict):
        return value
    value = {key: _without_class_sums(item) for key, item in value.items()}
    arguments = value.get("init_args")
    # By its arguments, as the class may be a user's subclass.
    if isinstance(arguments, dict) and {"shrinkage", "removable"} <= arguments.keys():
        del arguments["removable"]
        arguments["find_groups"] = False
        if "backbone" in arguments:
            arguments["calibrate_on_held_out"] = False
    return value


def _class_sums_to_kept_images(
    owner: "nn.Module", state: Mapping[str, "Tensor"]
) -> dict[str, "Tensor"]:
    """Keep the sums as they are, and the up to 64 nameless features of a class as their sample."""
    import torch

    from cl_lightning.readouts.kept_images import KeptImages, Use
    from cl_lightning.readouts.whitened import WhitenedMeans

    upgraded = dict(state)
    for path, readout in owner.named_modules():
        if not isinstance(readout, WhitenedMeans):
            continue
        prefix = f"{path}." if path else ""
        old_prefix = prefix if f"{prefix}kept" in state else prefix.removesuffix("classifier.")
        if f"{old_prefix}kept" not in state:
            continue
        samples, counts = upgraded.pop(f"{old_prefix}kept"), state[f"{old_prefix}counts"]
        filled = torch.arange(samples.shape[1]) < counts[:, None]
        kept = KeptImages(readout.width)
        kept.add(samples[filled], filled.nonzero()[:, 0], task=0, use=Use.SAMPLE)
        for task in reversed(readout.tasks):
            kept.tasks[torch.isin(kept.labels, torch.tensor(task.classes))] = task.index
        upgraded |= kept.state_dict(prefix=f"{prefix}kept.")
        upgraded[f"{prefix}sums.labels"] = torch.arange(len(counts))
        upgraded[f"{prefix}sums.counts"] = counts
        for name in ("means", "scatters"):
            upgraded[f"{prefix}sums.{name}"] = upgraded.pop(f"{old_prefix}{name}")
    return upgraded


# From format 1 to format 2.


def _checkpoint_1_to_2(checkpoint: Stored, folder: Path) -> Stored:
    state = deepcopy(FORMAT_1_STATE) | checkpoint["run_state"]
    state["earlier_streams"] = [
        stream | {"data": _data_1_to_2(stream["data"]), "split_by_content": False}
        for stream in state["earlier_streams"]
    ]
    state["images"] = _images_1_to_2(state)
    state["counts"] = _counts_1_to_2(state["counts"])
    state["readout_counts"] = {
        name: _counts_1_to_2(rows) for name, rows in state["readout_counts"].items()
    }
    state["extension_counts"] = state.pop("delivery", {})
    state["end_task"] = _end_task(checkpoint, state, folder)
    # The checkpoint does not say whether W&B was on. Only a sign of it in the folder keeps it on.
    state["uses_wandb"] = (folder / ".wandb-step").exists()
    if state["experiment"] is None:
        name = _read_if_possible(folder / "config.yaml", yaml.safe_load).get("experiment")
        state["experiment"] = name if isinstance(name, str) else None
    return (
        {"readouts": {}, "novelty": {"tasks": 0, "state_dict": {}}}
        | checkpoint
        | {
            "config": _settings_1_to_2(checkpoint["config"]),
            "preprocessing": FORMAT_1_PREPROCESSING | checkpoint["preprocessing"],
            "run_state": state,
            "training_state": {"had_save_hooks": False} | checkpoint["training_state"],
        }
    )


def _cosine_head_1_to_2(method: "nn.Module", state: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
    """Methods held the tensors of their cosine heads themselves, under various names."""
    upgraded = dict(state)
    present_names = method.state_dict().keys()
    for old_name in state.keys() - present_names:
        new_name = _FORMAT_1_COSINE_HEADS.get(old_name)
        if old_name.startswith("class_rows."):
            new_name = old_name.replace("class_rows.", "cosine_head.weights.")
        if new_name and new_name in present_names and new_name not in state:
            upgraded[new_name] = upgraded.pop(old_name)
    return upgraded


def _images_1_to_2(state: Stored) -> list[Stored]:
    """Entries had no groups, and `edit` dropped those of a removed class with its name."""
    removed = state["edit"]["remove"] if state["edit"] else []
    blank = {"task": 0, "label": None, "trained": "", "held_out": ""}
    entries = [*state["images"], *(blank | {"name": name} for name in removed)]
    return [entry | {"groups": ""} for entry in entries]


def _counts_1_to_2(rows: list[list[tuple[int, int]]]) -> list[list[tuple[int, int] | None]]:
    """A set that was not measured had (0, 0), which now says that it has no image."""
    return [[cell if cell[1] else None for cell in row] for row in rows]


def _end_task(checkpoint: Stored, state: Stored, folder: Path) -> int:
    """Work out how many tasks the model has once its run is finished, which was not stored."""
    first_task = state["first_task"]
    if state["split_hash"] == _NO_IMAGES:
        return int(first_task)
    at_least = [
        len(checkpoint["tasks"]),
        first_task + (checkpoint["config"]["data"]["num_tasks"] or 1),
        # The files of all tasks were recorded before the first began.
        *(entry["task"] + 1 for entry in state["images"]),
    ]
    results = _read_if_possible(folder / "results.json", json.loads)
    if results.get("provenance", {}).get("split_hash") == state["split_hash"]:
        tasks_done = len(results["accuracy_matrix"])
        at_least.append(tasks_done if results["finished"] else tasks_done + 1)
    return int(max(at_least))


def _is_written_out(config: Stored) -> bool:
    """Tell a run's config, which in format 1 had no version, by keys that every run wrote out."""
    written_out = {
        "model": {"class_path", "init_args"},
        "data": {"source", "root", "scenario", "split_seed", "crop_fraction", "augmentation"},
        "trainer": {"precision", "accumulate_grad_batches", "limit_train_batches"},
    }
    for section, keys in written_out.items():
        if not (isinstance(config.get(section), dict) and keys <= config[section].keys()):
            return False
    return isinstance(config["model"]["init_args"], dict)


def _config_1_to_2(config: Stored) -> Stored:
    return _settings_1_to_2(config | {"trainer": FORMAT_1_TRAINER | config["trainer"]})


def _settings_1_to_2(config: Stored) -> Stored:
    model = _arguments_1_to_2(config["model"])
    model["init_args"] = _filled(model["init_args"], {"recipe": None})
    if _had_plain_gelu(model["init_args"].get("backbone")):
        model["init_args"]["backbone"] += ":gelu"
    return config | {
        "model": model,
        "data": _data_1_to_2(config["data"]),
        "trainer": _arguments_1_to_2(config["trainer"]),
    }


def _had_plain_gelu(backbone: Any) -> bool:
    """Some CLIP towers were built with plain GELU, although their weights need QuickGELU."""
    if not isinstance(backbone, str) or backbone.endswith(":from-python"):
        return False
    in_folder = _read_if_possible(Path(backbone, "config.json"), json.loads)
    if in_folder:
        tag = in_folder.get("pretrained_cfg", {}).get("tag")
        backbone = f"{in_folder.get('architecture')}.{tag}"
    return _FORMAT_1_PLAIN_GELU.fullmatch(backbone) is not None


def _data_1_to_2(data: Stored) -> Stored:
    data = _filled(data, FORMAT_1_DATA)
    if isinstance(data["augmentation"], dict):
        data["augmentation"] = _filled(data["augmentation"], FORMAT_1_AUGMENTATION)
    return data


def _arguments_1_to_2(value: Any) -> Any:
    """Fill in the arguments of each class that is described in `value`."""
    if not isinstance(value, dict):
        return value
    value = {key: _arguments_1_to_2(item) for key, item in value.items()}
    if isinstance(value.get("init_args"), dict):
        old_defaults = FORMAT_1_ARGUMENTS.get(str(value.get("class_path")), {})
        value["init_args"] = _filled(value["init_args"], old_defaults)
    return value


def _results_1_to_2(results: Stored, folder: Path) -> Stored:
    stored = results["provenance"]
    settings = _settings_beside(results, folder)
    provenance = {
        "precision": settings and settings["trainer"]["precision"],
        "tf32": False,
        "shortcuts": {},
        "code": {},
        "code_commit": None,
        "copies": None,
        "split_by_content": False,
        "content_hash": None,
        "images_hash": None,
        "listed_shots": False,
        "settings": settings,
    } | stored
    curve = accuracy_curve(results["accuracy_matrix"], results["evaluation_sizes"])
    measured = [accuracy for accuracy in curve if accuracy is not None]
    added = {
        "tasks": results["evaluation_sets"],
        "empty_sets": [],
        "readouts": {},
        "train_images_per_second": None,
        "epochs": [],
        "rehearses": results["method"] == "cl_lightning.JointTraining",
        "rehearsed_images": None,
        "cost": {
            "trainable_parameters": results["trainable_parameters"],
            "stored_bytes": None,
            "train_gflops": None,
            "test_gflops_per_image": None,
            "peak_memory_bytes": None,
        },
        "pooled_curve": curve,
        "last_accuracy": results["pooled_accuracy"],
        "average_incremental_accuracy": fmean(measured) if curve and measured == curve else None,
    }
    return _filled(results, added) | {"provenance": provenance}


def _settings_beside(results: Stored, folder: Path) -> Stored | None:
    """Return the settings in the folder's `config.yaml`, unless it is plainly another run's."""
    config = _read_if_possible(folder / "config.yaml", yaml.safe_load)
    if not _is_written_out(config) or "format_version" in config:
        return None
    seed = results["provenance"]["seed"]
    if (config["model"]["class_path"], config.get("seed_everything")) != (results["method"], seed):
        return None
    trainer = {key: value for key, value in config["trainer"].items() if key in _FORMAT_1_DECISIVE}
    if not trainer.get("tf32"):
        trainer.pop("tf32", None)
    sections = {"model": config["model"], "data": config["data"], "trainer": trainer}
    return _settings_1_to_2({"seed_everything": seed, **sections})


def _filled(stored: Stored, old_defaults: Stored) -> Stored:
    """Add the missing keys after the stored ones, whose order can matter."""
    return stored | {key: value for key, value in old_defaults.items() if key not in stored}


def _read_if_possible(path: Path, parse: Callable[[bytes], Any]) -> Stored:
    """Read a file that lies beside the one being upgraded, which must open without it too."""
    try:
        content = parse(path.read_bytes())
    except (OSError, ValueError, RecursionError, yaml.YAMLError):
        return {}
    return content if isinstance(content, dict) else {}


#: By the format that a step starts from.
_CHECKPOINT_STEPS = {1: _checkpoint_1_to_2}
_RESULTS_STEPS = {1: _results_1_to_2}
_CONFIG_STEPS = {1: _config_1_to_2}
