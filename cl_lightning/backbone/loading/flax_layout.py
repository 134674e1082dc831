"""The `.npz` files of Google's original ViT release, under timm's names.

timm reads such a file only straight into a model, and resamples or skips what does not fit. Named
tensors let `fill` account for each of them.
"""

import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cl_lightning.core.errors import UserError, first_line

_OUTSIDE_BLOCKS = {
    "cls": "cls_token",
    "Transformer/posembed_input/pos_embedding": "pos_embed",
    "embedding": "patch_embed.proj",
    "Transformer/encoder_norm": "norm",
}
_ATTENTION = "MultiHeadDotProductAttention_1"
_IN_BLOCK = {
    "LayerNorm_0": "norm1",
    "LayerNorm_2": "norm2",
    "MlpBlock_3/Dense_0": "mlp.fc1",
    "MlpBlock_3/Dense_1": "mlp.fc2",
    f"{_ATTENTION}/out": "attn.proj",
    **{f"{_ATTENTION}/{part}": f"attn.{part}" for part in ("query", "key", "value")},
}
_LEAVES = {"kernel": "weight", "scale": "weight", "bias": "bias"}


def read_npz(path: Path) -> dict[str, Tensor]:
    """Read and rename all arrays. Those that are not recognised keep their names."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: torch.from_numpy(archive[name]) for name in archive.files}
        return join_qkv(dict(_convert(name, array) for name, array in arrays.items()))
    except Exception as error:  # Damage shows as nearly any type, depending on where it lies.
        raise UserError(f"{path} is damaged, or no ViT's arrays ({first_line(error)}).") from error


def join_qkv(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Put each block's query, key and value into one tensor, if all three are alike."""
    for name in [name for name in weights if ".attn.query." in name]:
        parts = [name.replace("query", part) for part in ("query", "key", "value")]
        if all(part in weights and weights[part].shape == weights[name].shape for part in parts):
            weights[name.replace("query", "qkv")] = torch.cat([weights.pop(part) for part in parts])
    return weights


def _convert(name: str, array: Tensor) -> tuple[str, Tensor]:
    if name in _OUTSIDE_BLOCKS:
        return _OUTSIDE_BLOCKS[name], array
    layer, _, leaf = name.rpartition("/")
    found = re.fullmatch(r"Transformer/encoderblock_(\d+)/(.+)", layer)
    if found:
        layer = f"blocks.{found[1]}.{_IN_BLOCK.get(found[2], found[2])}"
    layer = _OUTSIDE_BLOCKS.get(layer, layer)
    if leaf != "kernel":
        array = array.flatten()  # The biases of attention are [heads, D / heads].
    elif layer == "patch_embed.proj":
        array = array.permute(3, 2, 0, 1)
    elif layer.endswith("attn.proj"):
        array = array.flatten(0, 1).T
    else:
        array = array.flatten(1).T
    return f"{layer}.{_LEAVES.get(leaf, leaf)}", array
