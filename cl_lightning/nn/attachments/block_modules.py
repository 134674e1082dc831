"""The base of small modules that sit in chosen blocks, and the simplest of them."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor, nn

from cl_lightning.backbone.attachment import Attachment, NormName
from cl_lightning.backbone.vit import Backbone
from cl_lightning.core.settings import check_fields

Tensors = dict[str, Tensor]


@dataclass(eq=False, kw_only=True)
class BlockModule(Attachment, ABC):
    """A kind of module. Its tensors live elsewhere, such as in a `WeightSet` or a `ModuleBank`.

    `fresh` draws tensors [B, ...], with a slice for each of the B blocks. `using` and `per_image`
    give the attachment for one pass.

    Args:
        blocks: The blocks that hold the module, from 0. If None, all.
    """

    blocks: Sequence[int] | None = None
    #: The tensors of each block, [N or 1, ...].
    at: dict[int, Tensors] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        check_fields(self)

    @abstractmethod
    def draw(self, blocks: int, backbone: Backbone) -> Tensors:
        """Return initial tensors for so many blocks."""

    def fresh(self, backbone: Backbone) -> Tensors:
        """Draw the tensors of a new module."""
        backbone.check_blocks("blocks", self.blocks or ())
        return self.draw(backbone.depth if self.blocks is None else len(self.blocks), backbone)

    def using(self, tensors: Mapping[str, Tensor]) -> Self:
        """Attach one module to all images."""
        return self.per_image(for_all_images(tensors))

    def per_image(self, tensors: Mapping[str, Tensor]) -> Self:
        """Attach each image's own module, [N or 1, B, ...]."""
        at: dict[int, Tensors] = defaultdict(dict)
        for name, tensor in tensors.items():
            for index, block in enumerate(self.blocks or range(tensor.shape[1])):
                at[block][name] = tensor[:, index]
        return self.with_blocks(at)

    def with_blocks(self, at: Mapping[int, Tensors]) -> Self:
        """Attach tensors that are given by block, [N or 1, ...]."""
        attached = copy(self)
        attached.at = dict(at)
        return attached

    def content(self) -> Tensors:
        content = {}
        for block, tensors in self.at.items():
            for name, tensor in tensors.items():
                content[f"{self} {block}.{name}"] = tensor
        return content

    def of_images(self, rows: list[int]) -> Self:
        at = {}
        for block, tensors in self.at.items():
            at[block] = {name: rows_of(tensor, rows) for name, tensor in tensors.items()}
        return self.with_blocks(at)


class FiLM(BlockModule):
    """(1 + γ) ⊙ x + β, after both norms of a block."""

    tokenwise = True

    def draw(self, blocks: int, backbone: Backbone) -> Tensors:
        names = ["attention_gamma", "attention_beta", "mlp_gamma", "mlp_beta"]
        return {name: torch.zeros(blocks, backbone.width) for name in names}

    def norm(self, block: int, name: NormName, layer: nn.Module, inputs: Tensor) -> Tensor:
        output = layer(inputs)
        tensors = self.at.get(block)
        if not tensors:
            return output
        gamma, beta = tensors[f"{name}_gamma"], tensors[f"{name}_beta"]
        return (1 + gamma[:, None]) * output + beta[:, None]


def rows_of(tensor: Tensor, rows: list[int]) -> Tensor:
    """Return some images' part of [N or 1, ...]."""
    return tensor if len(tensor) == 1 else tensor[rows]


def for_all_images(module: Mapping[str, Tensor]) -> Tensors:
    """Give one module a batch axis of length 1."""
    return {name: tensor[None] for name, tensor in module.items()}
