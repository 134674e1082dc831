"""How a run computes the backbone's passes. None of this is part of the model."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from cl_lightning.backbone.attachment import Attachment
from cl_lightning.backbone.block import run_blocks
from cl_lightning.backbone.cache import FeatureCache
from cl_lightning.backbone.linear import Linear, autocast_type, rounded_weights, tensor_float_32
from cl_lightning.core import internals

#: Training, the query and evaluation each need graphs of their own, for several batch sizes.
_GRAPHS = 64


class Execution:
    """A run's precision, compiler and kept features.

    Args:
        cache_bytes: The memory for features that would be computed again.
        compiler: A backend of `torch.compile`, for the blocks. Parts that grow stay outside.
        autocast: Enters the run's precision.

    Attributes:
        tf32: Whether float32 passes may use TF32. What is computed from features does not.
        keep_patches: The share of each image's patches that a training pass sees.
    """

    def __init__(
        self,
        cache_bytes: int = 0,
        compiler: str | None = None,
        autocast: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        self.cache, self.compiler, self.autocast = FeatureCache(cache_bytes), compiler, autocast
        self.tf32, self.keep_patches = False, 1.0
        self._rounded: dict[Tensor, Tensor] = {}
        self._run_blocks: Callable[..., Tensor] = run_blocks
        if compiler:
            internals.allow_graphs(_GRAPHS)
            self._run_blocks = torch.compile(run_blocks, backend=compiler)

    @contextmanager
    def running(self, backbone: nn.Module) -> Iterator[None]:
        """Compute all of this backbone's passes."""
        _RUNNING[id(backbone)] = self
        try:
            yield
        finally:
            del _RUNNING[id(backbone)]

    def begin_pass(self, backbone: nn.Module) -> None:
        """Renew all that is derived from the weights, which boundary work may have changed."""
        self.cache.check_weights(backbone)
        weights = [x.weight for x in backbone.modules() if isinstance(x, Linear)]
        with self.autocast():
            dtype = autocast_type(weights[0].device)
        # Autocast would round frozen weights anew in each pass, and hold them until the way back.
        wanted = dtype and self.cache.max_bytes and not self.compiler and backbone.is_fixed
        self._rounded = {x: x.detach().to(dtype) for x in weights} if wanted else {}

    def run_blocks(
        self, blocks: Any, tokens: Tensor, attachment: Attachment, rows: slice
    ) -> Tensor:
        with ExitStack() as exits:
            if self.tf32:
                exits.enter_context(tensor_float_32(True))
            if self._rounded:
                exits.enter_context(rounded_weights(self._rounded))
            return self._run_blocks(blocks, tokens, attachment, rows)


_RUNNING: dict[int, Execution] = {}
_PLAIN = Execution()


def execution_of(backbone: nn.Module) -> Execution:
    """Return what computes a backbone's passes. Outside a run it keeps and compiles nothing."""
    return _RUNNING.get(id(backbone), _PLAIN)
