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

    Examples:
        >>> import cl_lightning as cl
        >>> backbone = cl.NME("test_vit:random").backbone
        >>> lora = cl.LowRank(rank=2, targets=("q", "v"))
        >>> update = cl.WeightSet(lora.fresh(backbone))
        >>> backbone(torch.rand(4, 3, 160, 160), lora.using(update.tensors())).shape
        torch.Size([4, 64])
    """

    tokenwise = True

    rank: Count
    targets: Annotated[tuple[Target, ...], Range(at_least=1)] = ("q", "v")
    scale: Positive = 1.0
    learn_scale: bool = False
    init: Literal["inputs", "rank"] = "inputs"

    def draw(self, blocks: int, backbone: Backbone) -> Tensors:
        downs, ups, scales = {}, {}, {}
        for target in self.targets:
            # A third of qkv has the shape of proj.
            layer = "proj" if target in _THIRDS else cast(LinearName, target)
            outputs, inputs = backbone.linear_shape(layer)
            bound = (self.rank if self.init == "rank" else inputs) ** -0.5
            downs[f"a_{target}"] = uniform(bound, blocks, inputs, self.rank)
            ups[f"b_{target}"] = torch.zeros(blocks, self.rank, outputs)
            scales[f"s_{target}"] = torch.full((blocks, 1, 1), float(self.scale))
        return downs | ups | (scales if self.learn_scale else {})

    def linear(self, block: int, name: LinearName, layer: Linear, inputs: Tensor) -> Tensor:
        tensors = self.at.get(block)
        if not tensors:
            return layer(inputs)

        def update(target: str) -> Tensor:
            scale = tensors.get(f"s_{target}", self.scale)
            return scale * (inputs @ tensors[f"a_{target}"] @ tensors[f"b_{target}"])

        merged = tensors.get(f"merged_{name}")
        if merged is None:
            output = layer(inputs)
        else:
            output = layer(inputs, lambda weight: weight + merged[0])
        if name == "qkv" and any(f"a_{third}" in tensors for third in _THIRDS):
            thirds = list(output.chunk(3, dim=-1))
            for index, third in enumerate(_THIRDS):
                if third in self.targets:
                    thirds[index] = thirds[index] + update(third)
            output = torch.cat(thirds, dim=-1)
        if f"a_{name}" in tensors:
            output = output + update(name)
        return output
