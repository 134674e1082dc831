"""LoRA (Hu et al., ICLR 2022)."""

from dataclasses import dataclass
from typing import Annotated, Literal, cast

import torch
from torch import Tensor

from cl_lightning.backbone.attachment import LinearName
from cl_lightning.backbone.linear import Linear
from cl_lightning.backbone.vit import Backbone
from cl_lightning.core.settings import Count, Positive, Range
from cl_lightning.core.tensors import uniform
from cl_lightning.nn.attachments.block_modules import BlockModule, Tensors

#: A block's linear layer, or the queries, keys or values alone.
Target = Literal["q", "k", "v", LinearName]
_THIRDS = ("q", "k", "v")


@dataclass(eq=False)
class LowRank(BlockModule):
    """y = x (W + ΔW)ᵀ + b + s · x A B, with A [inputs, rank] and B [rank, outputs].

    The tensors of a target T are "a_T", "b_T", and "s_T" if s is learned. B starts at zero. A pass
    may also be given "merged_qkv" and the like: ΔW, [outputs, inputs], the same for all images.
    With that, A and B may be left out.

    Args:
        rank: The rank of the update.
        targets: What is updated, of q, k, v, qkv, proj, fc1 and fc2.
        scale: s, or what it starts at.
        learn_scale: Learn s for each block and target.
        init: A is drawn from U(±1 / √n), where n is the number of its "inputs", or its "rank".
    """

    tokenwise = True

    rank: Count
    targets: Annotated[tuple[Target, ...], Range(at_least=1)] = ("q", "v")
    scale: Positive = 1.0
    learn_scale: bool = False
    init: Literal["inputs", "rank"] = "inputs"

    def draw(self, blocks: int, backbone: Backbone) -> Tensors:
        downs, ups, scales = {}, {}, {}
        for x in self.targets:
            outputs, inputs = backbone.linear_shape("proj" if x in _THIRDS else cast(LinearName, x))
            bound = (self.rank if self.init == "rank" else inputs) ** -0.5
            downs[f"a_{x}"] = uniform(bound, blocks, inputs, self.rank)
            ups[f"b_{x}"] = torch.zeros(blocks, self.rank, outputs)
            scales[f"s_{x}"] = torch.full((blocks, 1, 1), float(self.scale))
        return downs | ups | (scales if self.learn_scale else {})

    def linear(self, block: int, name: LinearName, layer: Linear, inputs: Tensor) -> Tensor:
        if not (own := self.at.get(block)):
            return layer(inputs)

        def update(x: str) -> Tensor:
            return own.get(f"s_{x}", self.scale) * (inputs @ own[f"a_{x}"] @ own[f"b_{x}"])

        merged = own.get(f"merged_{name}")
        output = layer(inputs) if merged is None else layer(inputs, lambda w: w + merged[0])
        if name == "qkv" and any(f"a_{x}" in own for x in _THIRDS):
            parts = zip(_THIRDS, output.chunk(3, -1), strict=True)
            output = torch.cat([y + update(x) if x in self.targets else y for x, y in parts], -1)
        return output + update(name) if f"a_{name}" in own else output
