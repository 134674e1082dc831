"""Models that come with a `config.json`: a local folder or a Hugging Face repository."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import huggingface_hub
import timm
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, LocalEntryNotFoundError

from cl_lightning.backbone.loading import transformers_layout
from cl_lightning.backbone.loading.weights import fill, read_weights
from cl_lightning.backbone.loading.wrapping import wrap_timm_model
from cl_lightning.backbone.vit import Backbone
from cl_lightning.core.errors import UserError, first_line

Loaded = TypeVar("Loaded")

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


def load_repository(name: str) -> Backbone:
    """Load a folder or repository in the layout of Transformers or of timm."""
    config = _read_json(name, "config.json")
    model: Any
    if "model_type" in config:
        model = transformers_layout.build_model(config, name)
        weights = transformers_layout.to_timm_names(read_weights(_weight_file(name)), model)
        fill(model, weights, name)
        images = _read_json(name, "preprocessor_config.json")
        mean, std = transformers_layout.usual_normalization(config, name)
        mean, std = images.get("image_mean", mean), images.get("image_std", std)
        return Backbone(model, name, mean, std, weights)
    if timm.is_model(config.get("architecture", "")):
        model = timm.create_model(config["architecture"], **config.get("model_args", {}))
        weights = read_weights(_weight_file(name))
        fill(model, weights, name)
        images = model.pretrained_cfg | config.get("pretrained_cfg", {})
        return wrap_timm_model(model, name, images["mean"], images["std"], weights)
    raise UserError(f"'{name}' has no config.json that describes a Transformers or timm model.")


def cache_first(load: Callable[[], Loaded]) -> Loaded:
    """Let another library load from the hub's cache alone, and only failing that from the hub.

    By itself it would ask the hub at every start, and on a compute node wait for a time-out.
    Neither timm nor open_clip takes `local_files_only`, so the hub's own switch is the only way.
    """
    if not huggingface_hub.constants.HF_HUB_OFFLINE:
        huggingface_hub.constants.HF_HUB_OFFLINE = True
        try:
            with suppress(Exception):  # Whatever is wrong, the second try reports it.
                return load()
        finally:
            huggingface_hub.constants.HF_HUB_OFFLINE = False
    return load()


def not_downloaded(name: str, error: Exception) -> UserError:
    """Word a failed download."""
    if isinstance(error, GatedRepoError):
        return UserError(
            f"The repository '{name}' is gated. Accept its licence on its page of the Hugging Face "
            "Hub, and then run `hf auth login` or set HF_TOKEN."
        )
    return UserError(
        f"The weights of '{name}' are not in the cache ({huggingface_hub.constants.HF_HUB_CACHE}) "
        f"and could not be downloaded ({first_line(error)}).\nCheck the name and the network. "
        "On a cluster, run `cl-lightning prepare` with the same flags on a node that has access. "
        f"Or run `hf download {name} --local-dir FOLDER` on a machine with access, copy the "
        "folder here, and pass --model.backbone FOLDER."
    )


def _weight_file(name: str) -> Path:
    for file in _WEIGHT_FILES:
        path = _find(name, file)
        if path:
            return path
    raise UserError(f"'{name}' holds neither {' nor '.join(_WEIGHT_FILES)}.")


def _read_json(name: str, file: str) -> dict[str, Any]:
    path = _find(name, file)
    if not path:
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is not a JSON object: {first_line(error)}.") from error


def _find(name: str, file: str) -> Path | None:
    """Return a file of the folder or repository, or None if it has no such file."""
    if Path(name).is_dir():
        # A link that leads nowhere counts, so that it is reported as what it is.
        return Path(name, file) if os.path.lexists(Path(name, file)) else None
    # The cache comes first: compute nodes often have no network, and a run must resume on the
    # weights that it started with even if the repository has moved on.
    cached = huggingface_hub.try_to_load_from_cache(name, file)
    if isinstance(cached, str):
        return Path(cached)
    if cached is not None:
        return None
    try:
        return Path(huggingface_hub.hf_hub_download(name, file))
    except Exception as error:  # The hub's client raises the errors of its HTTP library too.
        if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
            return None
        raise not_downloaded(name, error) from error
