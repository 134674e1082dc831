"""Compiles one block for all, which takes a fraction of the time that the whole ViT would."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from cl_lightning.backbone.attachment import INNER_HOOKS, NOTHING, Attachment, LinearName, overrides
from cl_lightning.backbone.block import run_block
from cl_lightning.backbone.fingerprint import describe_layers
from cl_lightning.backbone.linear import Linear, autocast_type
from cl_lightning.backbone.low_precision import CastWeight
from cl_lightning.core import internals
from cl_lightning.core.errors import first_line

logger = logging.getLogger(__name__)

#: An attachment that acts inside the blocks needs graphs for each, with and without gradients.
_GRAPHS = 64
#: An estimate of the steps from which compiling wins its own time back.
_STEPS_THAT_PAY = 5000


@dataclass(frozen=True)
class _GivenWeights(Attachment):
    """Makes a block's rounded weights inputs of the graph, which would else round them anew."""

    tokenwise = True

    weights: Mapping[str, Tensor]

    def linear(self, block: int, name: LinearName, layer: Linear, inputs: Tensor) -> Tensor:
        return layer(inputs, lambda _: self.weights[name])


class BlockCompiler:
    """Runs blocks through `torch.compile`, once it has a backend.

    All blocks that an attachment leaves plain share one graph, whatever tokens it adds between
    them. The others need one each. Unless the backend was asked for, only plain blocks with frozen
    weights are compiled, and only in mixed precision.
    """

    def __init__(self, backend: str | None = None) -> None:
        self.backend: str | None = None
        self._was_asked_for = backend is not None
        self._run_block: Callable[..., Tensor] = run_block
        if backend:
            self._start(backend)

    def start_if_it_pays(self, backbone: nn.Module, steps: int) -> None:
        """Compile the plain blocks for a long run on a CUDA device that has the tools for it."""
        device = next(backbone.parameters()).device
        if device.type != "cuda" or steps < _STEPS_THAT_PAY or not backbone.has_plain_blocks:
            return
        # A graph that was traced without a user's hook would serve a block that has one.
        if describe_layers(backbone) is None:
            return
        try:
            torch.compile(lambda values: values + 1)(torch.zeros(2, device=device))
        except RuntimeError as error:  # Triton is missing, or a C compiler, or the card is too old.
            logger.info("The blocks are not compiled: %s", first_line(error))
            return
        logger.info("The first steps are slow, as they compile the blocks.")
        self._start("inductor")

    def compiled(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """Return a function of the training step in its compiled form, if the run compiles."""
        return torch.compile(function, backend=self.backend) if self.backend else function

    def run_block(
        self, block: Any, index: int, tokens: Tensor, attachment: Attachment, rows: slice
    ) -> Tensor:
        """Do as `run_block` does."""
        is_plain = not any(overrides(attachment, hook) for hook in INNER_HOOKS)
        weights = _cast_weights(block) if is_plain and autocast_type(tokens.device) else None
        if weights:
            return self._run_block(block, 0, tokens, _GivenWeights(weights), rows)
        if not self._was_asked_for:
            return run_block(block, index, tokens, attachment, rows)
        if is_plain:
            return self._run_block(block, 0, tokens, NOTHING, rows)
        return self._run_block(block, index, tokens, attachment, rows)

    def _start(self, backend: str) -> None:
        internals.allow_graphs(_GRAPHS)
        self.backend = backend
        self._run_block = torch.compile(run_block, backend=backend, dynamic=True)


def _cast_weights(block: Any) -> dict[str, Tensor] | None:
    """Return the rounded copy of each of a block's weights, or None if one has none."""
    attention, mlp = block.attn, block.mlp
    layers = {"qkv": attention.qkv, "proj": attention.proj, "fc1": mlp.fc1, "fc2": mlp.fc2}
    weights = {}
    for name, layer in layers.items():
        if type(layer) is not Linear or not isinstance(layer.rounded, CastWeight):
            return None
        if not layer.rounded.stands_for(layer.weight):
            return None
        weights[name] = layer.rounded.values
    return weights
