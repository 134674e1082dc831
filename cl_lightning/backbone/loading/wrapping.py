"""From a timm model to the `Backbone` that suits it."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from timm.data import resolve_model_data_config
from timm.layers import DropPath, PatchDropout
from torch import Tensor, nn

from cl_lightning.backbone.block import why_not_plain
from cl_lightning.backbone.opaque import OpaqueBackbone
from cl_lightning.backbone.vit import Backbone
from cl_lightning.core.errors import UserError

#: Follows the architecture in the name of a backbone that was given as a module.
FROM_PYTHON = "from-python"


def wrap_timm_model(
    model: Any,
    name: str,
    mean: Sequence[float],
    std: Sequence[float],
    loaded: Mapping[str, Tensor] | None = None,
) -> Backbone:
    """Wrap a plain ViT with its hook points, and any other model for its feature alone."""
    reason = why_not_plain(model)
    if reason:
        return OpaqueBackbone(model, name, mean, std, reason)
    return Backbone(model, name, mean, std, loaded)


def wrap_module(module: Any) -> Backbone:
    """Wrap a copy of a user's timm model, so that theirs stays as it is."""
    if not (isinstance(module, nn.Module) and hasattr(module, "reset_classifier")):
        raise UserError(
            f"backbone is a {type(module).__name__}, but must be a name, a path or a timm model."
        )
    model: Any = deepcopy(module).cpu().float()
    # A frozen backbone gives an image one feature. A method that wants noise asks for it.
    for name, layer in list(model.named_modules()):
        if isinstance(layer, DropPath | PatchDropout):
            model.set_submodule(name, nn.Identity())
        elif isinstance(layer, nn.Dropout):
            layer.p = 0.0
    model.pretrained_cfg = getattr(model, "pretrained_cfg", {})
    architecture = model.pretrained_cfg.get("architecture", type(model).__name__)
    images = resolve_model_data_config(model)
    name = f"{architecture}:{FROM_PYTHON}"
    return wrap_timm_model(model, name, images["mean"], images["std"], model.state_dict())
