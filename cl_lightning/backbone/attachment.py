"""The hook points of a transformer block."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Protocol, Self, runtime_checkable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.backbone.linear import Linear

NormName = Literal["attention", "mlp"]
LinearName = Literal["qkv", "proj", "fc1", "fc2"]
BranchName = Literal["attention", "mlp"]
#: The hooks that act inside a block. `tokens` acts between two.
INNER_HOOKS = ("norm", "linear", "attention", "branch")


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
    """Return fused attention. On a CPU it is in float32, whose backward pass is much the faster."""
    if mask is not None and mask.requires_grad and not queries.requires_grad:
        # CUDA's kernel prepares its backward pass only if queries, keys or values need a gradient
        # (pytorch/pytorch#148476). An empty sum makes the queries need one, and adds exactly 0.
        queries = queries + mask[..., :0].sum().to(queries.dtype)
    if not (queries.is_cpu and torch.is_autocast_enabled("cpu")):
        return F.scaled_dot_product_attention(queries, keys, values, mask)
    if mask is not None and mask.is_floating_point():
        mask = mask.float()
    with torch.autocast("cpu", enabled=False):
        return F.scaled_dot_product_attention(queries.float(), keys.float(), values.float(), mask)


class Attachment:
    """What a method adds to one forward pass of the backbone. Override the hooks you need.

    `block` counts from 0. The class token must stay at position 0, so append new tokens: attention
    ignores order, and position embeddings have been added already.

    Attributes:
        tokenwise: Declares that the hooks inside a block treat each token apart. Then the last
            block, from its queries onwards, computes only the tokens that are read, which saves
            up to a block's work. A subclass that overrides such a hook must declare it again.
    """

    tokenwise: ClassVar[bool] = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "tokenwise" not in vars(cls):
            inherits_its_hooks = vars(cls).keys().isdisjoint(INNER_HOOKS)
            bases = [base for base in cls.__bases__ if _has_inner_hook(base)]
            bases_are_tokenwise = all(vars(base).get("tokenwise") for base in bases)
            cls.tokenwise = inherits_its_hooks and bases_are_tokenwise

    def tokens(self, block: int, tokens: Tensor) -> Tensor:
        """Return the block's input, [N, T, D] → [N, T', D]."""
        return tokens

    def norm(self, block: int, name: NormName, layer: nn.Module, inputs: Tensor) -> Tensor:
        """Apply the norm in front of a branch."""
        return layer(inputs)

    def linear(self, block: int, name: LinearName, layer: Linear, inputs: Tensor) -> Tensor:
        """Apply one of the block's linear layers. `layer(inputs, edit)` changes its weight."""
        return layer(inputs)

    def attention(self, block: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Attend. All three are [N, heads, rows, D / heads]."""
        return attend(queries, keys, values)

    def branch(self, block: int, name: BranchName, inputs: Tensor, output: Tensor) -> Tensor:
        """Return a branch's output, before LayerScale and the residual sum.

        `inputs` holds the normed tokens that the rows of `output` belong to.
        """
        return output


#: The attachment of a plain pass.
NOTHING = Attachment()


@runtime_checkable
class Separable(Protocol):
    """An attachment whose type and `content` decide all that it does to each image."""

    def content(self) -> Mapping[str, Tensor]: ...

    def of_images(self, rows: list[int]) -> Self: ...


def overrides(attachment: Attachment, hook: str) -> bool:
    """Tell whether an attachment has a hook of its own, in its class or on the object."""
    method = getattr(attachment, hook)
    return getattr(method, "__func__", method) is not getattr(Attachment, hook)


def _has_inner_hook(kind: type) -> bool:
    return any(hasattr(kind, hook) for hook in INNER_HOOKS)
