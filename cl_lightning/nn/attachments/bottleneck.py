"""Adapters: in series (Houlsby et al., ICML 2019) or in parallel (Chen et al., NeurIPS 2022)."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.backbone.attachment import BranchName, NormName
from cl_lightning.backbone.vit import Backbone
from cl_lightning.core.errors import UserError
from cl_lightning.core.settings import Count, Fraction, Positive
from cl_lightning.core.tensors import uniform
from cl_lightning.nn.attachments.block_modules import BlockModule, Tensors


@dataclass(eq=False)
class Bottleneck(BlockModule):
    """Adds s · (act(x W_down + b_down) W_up + b_up) to a branch's output. W_up starts at zero.

    Args:
        size: The width inside.
        beside: The branch, "attention" or "mlp".
        reads: What x is: the branch's "output", its "input", or its input "before_norm".
        activation: act.
        scale: s, or what it starts at.
        learn_scale: Learn s for each block.
        dropout: The dropout after act. It applies in every pass, so use 0 in evaluation.
        init: W_down is drawn from U(±1 / √D) for "inputs", and from N(0, 1 / 3·size) for "size".
    """

    tokenwise = True

    size: Count
    beside: BranchName = "mlp"
    reads: Literal["output", "input", "before_norm"] = "output"
    activation: Literal["relu", "gelu"] = "relu"
    scale: Positive = 1.0
    learn_scale: bool = False
    dropout: Fraction = 0.0
    init: Literal["inputs", "size"] = "inputs"
    _before_norm: Tensor | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.beside, self.reads) == ("attention", "before_norm"):
            raise UserError("A Bottleneck reads the input before the norm beside the 'mlp' only.")

    def draw(self, blocks: int, backbone: Backbone) -> Tensors:
        size, width = self.size, backbone.width
        if self.init == "size":
            down = torch.randn(blocks, width, size) * (3 * size) ** -0.5
        else:
            down = uniform(width**-0.5, blocks, width, size)
        tensors = {
            "w_down": down,
            "b_down": torch.zeros(blocks, size),
            "w_up": torch.zeros(blocks, size, width),
            "b_up": torch.zeros(blocks, width),
        }
        if self.learn_scale:
            tensors["s"] = torch.full((blocks, 1, 1), float(self.scale))
        return tensors

    def norm(self, block: int, name: NormName, layer: nn.Module, inputs: Tensor) -> Tensor:
        self._before_norm = inputs if self.reads == "before_norm" else None
        return layer(inputs)

    def branch(self, block: int, name: BranchName, inputs: Tensor, output: Tensor) -> Tensor:
        tensors = self.at.get(block)
        if name != self.beside or not tensors:
            return output
        if self._before_norm is not None:
            x = self._before_norm
        else:
            x = output if self.reads == "output" else inputs
        b_down = tensors["b_down"].flatten(1)[:, None]
        b_up = tensors["b_up"].flatten(1)[:, None]
        hidden = getattr(F, self.activation)(x @ tensors["w_down"] + b_down)
        hidden = F.dropout(hidden, self.dropout, training=self.dropout > 0)
        return output + tensors.get("s", self.scale) * (hidden @ tensors["w_up"] + b_up)


def adaptformer(size: int, dropout: float) -> Bottleneck:
    """Return AdaptFormer's adapter (Chen et al., NeurIPS 2022)."""
    return Bottleneck(size, reads="before_norm", scale=0.1, dropout=dropout)


def adapted(
    backbone: Backbone, images: Tensor, kind: Bottleneck, tensors: Mapping[str, Tensor], noisy: bool
) -> Tensor:
    """Return h(x; A), [N, D], which a run keeps for evaluation images. `noisy` allows dropout."""
    adapter = (kind if noisy else replace(kind, dropout=0.0)).using(tensors)
    return backbone.cached(tensors, images, partial(backbone, images, adapter))
