"""Small modules that sit in chosen blocks: prefixes, LoRA, adapters and FiLM.

A module is a dictionary of tensors [B, ...], with a slice for each of its B blocks. For a forward
pass the tensors get a batch axis in front, [N, B, ...], so that each image has its own. N may be 1.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Literal, Self

import torch
from torch import Tensor, nn

from cl_lightning.backbone.attachment import Attachment, BranchName, LinearName, NormName

Tensors = dict[str, Tensor]
ModuleKind = Literal["prompt", "lora", "adapter", "film"]


class BlockModule(Attachment, ABC):
    """Attaches one or more modules of a kind, each given as (blocks, tensors [N, B, ...])."""

    def __init__(self, *modules: tuple[Sequence[int], Mapping[str, Tensor]]) -> None:
        self.at = {
            block: {name: tensor[:, index] for name, tensor in tensors.items()}
            for blocks, tensors in modules
            for index, block in enumerate(blocks)
        }

    def content(self) -> Tensors:
        return {f"{b}.{name}": x for b, own in self.at.items() for name, x in own.items()}

    def of_images(self, rows: list[int]) -> Self:
        part = copy(self)
        part.at = {b: {n: rows_of(x, rows) for n, x in own.items()} for b, own in self.at.items()}
        return part

    @staticmethod
    @abstractmethod
    def fresh(blocks: int, width: int, size: int) -> Tensors:
        """Draw a new module. `size` is its length L or its rank ρ."""


class Prefix(BlockModule):
    """K′ = [Pᴷ; K] and V′ = [Pⱽ; V], after the qkv projection. Pᴷ and Pⱽ are [L, D] each."""

    @staticmethod
    def fresh(blocks: int, width: int, size: int) -> Tensors:
        return {name: torch.empty(blocks, size, width).uniform_(-1, 1) for name in ("k", "v")}

    def attention(self, block: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        if own := self.at.get(block):
            keys, values = prepend(own["k"], keys), prepend(own["v"], values)
        return super().attention(block, queries, keys, values)


def prepend(prefix: Tensor, rows: Tensor) -> Tensor:
    """Put [N, L, D] in front of [N, heads, T, D / heads]."""
    by_head = prefix.to(rows.dtype).unflatten(-1, (rows.shape[1], -1)).movedim(2, 1)
    return torch.cat([by_head.expand(rows.shape[0], -1, -1, -1), rows], dim=2)


class LoRA(BlockModule):
    """K += x A_K B_K / ρ and V += x A_V B_V / ρ, with A [D, ρ] and B [ρ, D]."""

    @staticmethod
    def fresh(blocks: int, width: int, size: int) -> Tensors:
        bound = size**-0.5
        down = {f"a_{x}": torch.empty(blocks, width, size).uniform_(-bound, bound) for x in "kv"}
        return down | {f"b_{x}": torch.zeros(blocks, size, width) for x in "kv"}

    def linear(self, block: int, name: LinearName, layer: nn.Linear, inputs: Tensor) -> Tensor:
        output = layer(inputs)
        if name != "qkv" or not (own := self.at.get(block)):
            return output
        keys, values = (inputs @ own[f"a_{x}"] @ own[f"b_{x}"] for x in "kv")
        rank = own["a_k"].shape[-1]
        return output + torch.cat([torch.zeros_like(keys), keys, values], dim=-1) / rank


class Adapter(BlockModule):
    """a + ReLU(a W_down + b_down) W_up + b_up, on the attention's output a."""

    @staticmethod
    def fresh(blocks: int, width: int, size: int) -> Tensors:
        return {
            "w_down": torch.randn(blocks, width, size) * (3 * size) ** -0.5,
            "b_down": torch.zeros(blocks, size),
            "w_up": torch.zeros(blocks, size, width),
            "b_up": torch.zeros(blocks, width),
        }

    def branch(self, block: int, name: BranchName, inputs: Tensor, output: Tensor) -> Tensor:
        if name != "attention" or not (own := self.at.get(block)):
            return output
        hidden = (output @ own["w_down"] + own["b_down"][:, None]).relu()
        return output + hidden @ own["w_up"] + own["b_up"][:, None]


class FiLM(BlockModule):
    """(1 + γ) ⊙ x + β, after both norms of a block. It has no size."""

    @staticmethod
    def fresh(blocks: int, width: int, size: int) -> Tensors:
        names = [f"{norm}_{part}" for norm in ("attention", "mlp") for part in ("gamma", "beta")]
        return {name: torch.zeros(blocks, width) for name in names}

    def norm(self, block: int, name: NormName, layer: nn.Module, inputs: Tensor) -> Tensor:
        output = layer(inputs)
        if not (own := self.at.get(block)):
            return output
        return (1 + own[f"{name}_gamma"][:, None]) * output + own[f"{name}_beta"][:, None]


KINDS: dict[ModuleKind, type[BlockModule]] = {
    "prompt": Prefix,
    "lora": LoRA,
    "adapter": Adapter,
    "film": FiLM,
}


def rows_of(tensor: Tensor, rows: list[int]) -> Tensor:
    """Return some images' part of [N or 1, ...]."""
    return tensor if len(tensor) == 1 else tensor[rows]


def for_all_images(module: Mapping[str, Tensor]) -> Tensors:
    """Give one module a batch axis of length 1."""
    return {name: tensor[None] for name, tensor in module.items()}


class ModuleBank(nn.Module):
    """One module for each task. Each tensor is its own parameter, so old ones can stay frozen."""

    def __init__(self) -> None:
        super().__init__()
        self.tasks = nn.ModuleList()

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, task: int) -> dict[str, nn.Parameter]:
        return dict(self.tasks[task].named_parameters())

    def append(self, module: Mapping[str, Tensor]) -> None:
        """Add a copy of a module."""
        copies = {name: nn.Parameter(tensor.detach().clone()) for name, tensor in module.items()}
        self.tasks.append(nn.ParameterDict(copies))

    def stacked(self) -> Tensors:
        """Return all modules, [T, B, ...]."""
        modules = [self[task] for task in range(len(self))]
        return {name: torch.stack([module[name] for module in modules]) for name in modules[0]}

    def gather(self, routes: Tensor) -> Tensors:
        """Return the module of each image's route, [N] → [N, B, ...]."""
        return {name: tensor[routes] for name, tensor in self.stacked().items()}
