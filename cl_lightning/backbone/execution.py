"""How a run computes the backbone's passes. None of this is part of the model."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cl_lightning.backbone.attachment import Attachment
from cl_lightning.backbone.block import run_blocks
from cl_lightning.backbone.cache import FeatureCache
from cl_lightning.backbone.compiler import BlockCompiler
from cl_lightning.backbone.linear import (
    Linear,
    Rounded,
    autocast_type,
    rounded_weights,
    tensor_float_32,
)
from cl_lightning.backbone.narrow import Narrow, NarrowWeights
from cl_lightning.backbone.plain import PlainFeatures
from cl_lightning.core.processor import keep_freed_memory
from cl_lightning.core.store import Store


class Execution:
    """A run's precision, compiler and kept features.

    Args:
        cache_bytes: The memory for features that would be computed again.
        compiler: A backend of `torch.compile`, for the blocks of a training step.
        autocast: Enters the run's precision.
        store: Where features without an attachment are kept for all runs.

    Attributes:
        tf32: Whether float32 passes may use TF32. What is computed from features does not.
        frozen_precision: The type in which the blocks multiply while their weights are frozen.
        keep_patches: The share of each image's patches that a training pass sees.
    """

    def __init__(
        self,
        cache_bytes: int = 0,
        compiler: str | None = None,
        autocast: Callable[[], AbstractContextManager[Any]] = nullcontext,
        store: Store | None = None,
    ) -> None:
        self.cache, self.autocast = FeatureCache(cache_bytes), autocast
        self.compiler = BlockCompiler(compiler)
        self.plain = PlainFeatures(store)
        self.tf32, self.keep_patches = False, 1.0
        self.frozen_precision: Narrow | None = None
        self._narrow: Narrow | None = None
        self._rounded: Rounded = {}

    @contextmanager
    def running(self, backbone: nn.Module) -> Iterator[None]:
        """Compute all of this backbone's passes. Several threads may enter at once."""
        (active := _RUNNING.setdefault(id(backbone), [])).append(self)
        try:
            yield
        finally:
            active.remove(self)
            self.plain.close()

    def begin_pass(self, backbone: nn.Module) -> None:
        """Renew all that is derived from the weights, which boundary work may have changed."""
        keep_freed_memory()
        if changed := self.cache.check_weights(backbone):
            self.plain.weights_changed()
        if changed or not (self._narrow and self._narrow == self._narrow_for(backbone)):
            self.round_weights(backbone)

    def round_weights(self, backbone: nn.Module) -> None:
        """Round frozen weights once. Autocast would do so in each pass, and keep each copy."""
        self._narrow = self._narrow_for(backbone)
        weights = [x.weight for x in backbone.modules() if isinstance(x, Linear)]
        if not weights:  # Only the layers of plain blocks take rounded weights.
            return
        if self._narrow and weights[0].is_cpu:
            self._rounded = NarrowWeights(self._narrow, weights)
            return
        with self.autocast():
            dtype = torch.bfloat16 if self._narrow else autocast_type(weights[0].device)
        wanted = dtype and self.cache.max_bytes and backbone.is_fixed
        self._rounded = {x: x.detach().to(dtype) for x in weights} if wanted else {}

    def _narrow_for(self, backbone: nn.Module) -> Narrow | None:
        trains = any(x.requires_grad for x in backbone.parameters())
        return None if trains or not backbone.has_plain_blocks else self.frozen_precision

    def run_blocks(
        self, blocks: Any, tokens: Tensor, attachment: Attachment, rows: slice
    ) -> Tensor:
        with ExitStack() as exits:
            if self.tf32:
                exits.enter_context(tensor_float_32(True))
            if self._narrow == "bf16":
                exits.enter_context(torch.autocast(tokens.device.type, torch.bfloat16))
            if self._rounded:
                exits.enter_context(rounded_weights(self._rounded))
            compiles = self.compiler.backend and blocks.training and not _EAGER.get()
            if not compiles or isinstance(self._rounded, NarrowWeights):
                return run_blocks(blocks, tokens, attachment, rows)
            rounded = self._rounded if autocast_type(tokens.device) else {}
            compiled = partial(self.compiler.run_block, rounded)
            return run_blocks(blocks, tokens, attachment, rows, compiled)

    def class_tokens(
        self, backbone: nn.Module, images: Tensor, run: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Return the class tokens that `run` gives without an attachment, computed only once."""

        def compute() -> Tensor:
            if not (names := self.cache.names_of(images)):
                return run(images)
            dtype = None if self._narrow else autocast_type(images.device)
            arithmetic = self._narrow, dtype, self.tf32, torch.backends.mkldnn.enabled
            alone = partial(_alone, run, dtype)
            return self.plain.of(backbone, images, names, self.cache.layers, arithmetic, alone)

        return self.checked_cache(backbone, images).query(images, compute)

    def checked_cache(self, backbone: nn.Module, images: Tensor) -> FeatureCache:
        """Return the cache, without what a change to the backbone within a pass has outdated."""
        if self.cache.names_of(images):
            if self.cache.weights_were_written(backbone):
                self.begin_pass(backbone)
            self.cache.check_layers(backbone)
        return self.cache


def _alone(run: Callable[[Tensor], Tensor], dtype: torch.dtype | None, images: Tensor) -> Tensor:
    """Run in any thread. Nothing is compiled, so a stored feature has the same bits in any run."""
    before = _EAGER.set(True)
    try:
        with torch.no_grad(), torch.autocast(images.device.type, dtype, enabled=bool(dtype)):
            return run(images)
    finally:
        _EAGER.reset(before)


_EAGER = ContextVar("eager", default=False)
_RUNNING: dict[int, list[Execution]] = {}
_PLAIN = Execution()


def execution_of(backbone: nn.Module) -> Execution:
    """Return what computes a backbone's passes. Outside a run it keeps and compiles nothing."""
    return [_PLAIN, *_RUNNING.get(id(backbone), ())][-1]
