"""LAE's three small modules. Each has learnable scales that start at 1."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.backbone.attachment import BranchName, LinearName
from cl_lightning.nn.attachments.block_modules import BlockModule, Tensors, prepend

LAEModule = Literal["adapter", "lora", "prefix"]


def _linear_init(blocks: int, inputs: int, outputs: int) -> Tensor:
    return torch.empty(blocks, inputs, outputs).uniform_(-(inputs**-0.5), inputs**-0.5)


class ParallelAdapter(BlockModule):
    """Attn(u) + s (GELU(u W_down + b_down) W_up + b_up), where u is the attention's input."""

    @staticmethod
    def fresh(blocks: int, width: int, size: int) -> Tensors:
        return {
            "w_down": _linear_init(blocks, width, size),
            "b_down": torch.zeros(blocks, 1, size),
            "w_up": torch.zeros(blocks, size, width),
            "b_up": torch.zeros(blocks, 1, width),
            "s": torch.ones(blocks, 1, 1),
        }

    def branch(self, block: int, name: BranchName, inputs: Tensor, output: Tensor) -> Tensor:
        if name != "attention" or not (own := self.at.get(block)):
            return output
        hidden = F.gelu(inputs @ own["w_down"] + own["b_down"])
        return output + own["s"] * (hidden @ own["w_up"] + own["b_up"])


class ScaledLoRA(BlockModule):
    """K += s_K u A_K B_K and V += s_V u A_V B_V. The queries stay as they are."""

    @staticmethod
    def fresh(blocks: int, width: int, size: int) -> Tensors:
        module = {f"a_{x}": _linear_init(blocks, width, size) for x in "kv"}
        module |= {f"b_{x}": torch.zeros(blocks, size, width) for x in "kv"}
        return module | {f"s_{x}": torch.ones(blocks, 1, 1) for x in "kv"}

    def linear(self, block: int, name: LinearName, layer: nn.Linear, inputs: Tensor) -> Tensor:
        output = layer(inputs)
        if name != "qkv" or not (own := self.at.get(block)):
            return output
        keys, values = (own[f"s_{x}"] * (inputs @ own[f"a_{x}"] @ own[f"b_{x}"]) for x in "kv")
        return output + torch.cat([torch.zeros_like(keys), keys, values], dim=-1)


def calibrated(scores: Tensor, length: int) -> Tensor:
    """Return softmax(scores), with the first `length` weights of each row rescaled to sum to 1."""
    prefix, tokens = scores.float().softmax(-1).tensor_split([length], dim=-1)
    return torch.cat([prefix / prefix.sum(-1, keepdim=True).clamp(min=1e-12), tokens], dim=-1)


class CalibratedPrefix(BlockModule):
    """A prefix s_K P_K, s_V P_V whose attention weights are not damped by the tokens'."""

    @staticmethod
    def fresh(blocks: int, width: int, size: int) -> Tensors:
        module = {x: torch.empty(blocks, size, width).uniform_(0, 0.01) for x in "kv"}
        return module | {f"s_{x}": torch.ones(blocks, 1, 1) for x in "kv"}

    def attention(self, block: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        if not (own := self.at.get(block)):
            return super().attention(block, queries, keys, values)
        keys, values = prepend(own["s_k"] * own["k"], keys), prepend(own["s_v"] * own["v"], values)
        weights = calibrated(queries @ keys.mT / queries.shape[-1] ** 0.5, own["k"].shape[1])
        return weights.to(values.dtype) @ values


#: Each kind, with its usual width, rank or length.
LAE_KINDS: dict[LAEModule, tuple[type[BlockModule], int]] = {
    "adapter": (ParallelAdapter, 5),
    "lora": (ScaledLoRA, 5),
    "prefix": (CalibratedPrefix, 10),
}
