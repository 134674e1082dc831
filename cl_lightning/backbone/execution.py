"""How a run computes the backbone's passes. None of this is part of the model."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from cl_lightning.backbone.attachment import Attachment, Separable
from cl_lightning.backbone.block import run_block
from cl_lightning.backbone.cache import FeatureCache, Variant
from cl_lightning.backbone.compiler import BlockCompiler
from cl_lightning.backbone.fingerprint import Snapshot
from cl_lightning.backbone.linear import Linear, autocast_type, tensor_float_32
from cl_lightning.backbone.low_precision import CastWeight, LowPrecision, PackedWeight
from cl_lightning.core.keyed_images import KeyedImages
from cl_lightning.core.store import Store
from cl_lightning.core.tensors import hash_tensors


class Execution:
    """A run's precision, compiler and feature cache. A backbone holds one as `execution`.

    Args:
        cache_bytes: The memory for features that would be computed again.
        compiler: A backend of `torch.compile`, for the blocks of a training step.
        autocast: Enters the run's precision.
        store: Where features without an attachment lie on disk, for all runs.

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
        self.cache = FeatureCache(cache_bytes, store)
        self.compiler = BlockCompiler(compiler)
        self.autocast = autocast
        self.tf32 = False
        self.keep_patches = 1.0
        self.frozen_precision: LowPrecision | None = None
        #: `frozen_precision`, unless the backbone trains at present.
        self._low_precision: LowPrecision | None = None
        #: The backbone as the present pass began, unless its weights train.
        self._snapshot: Snapshot | None = None

    @contextmanager
    def running(self, backbone: Any) -> Iterator[None]:
        """Compute this backbone's passes for a while."""
        previous, backbone.execution = backbone.execution, self
        self._low_precision = None  # Until the first pass, which rounds the weights.
        for layer in _linear_layers(backbone):
            layer.rounded = None
        try:
            yield
        finally:
            self.cache.close()
            self._snapshot = None
            backbone.execution = previous
            previous.round_weights(backbone)

    def begin_pass(self, backbone: Any) -> None:
        """Renew all that is derived from the weights, which boundary work may have changed."""
        changed = self.cache.check_weights(backbone)
        is_frozen = backbone.is_frozen
        # Copies in a low precision are slow to make, and depend on nothing but the weights.
        if changed or not (self._low_precision and is_frozen):
            self.round_weights(backbone)
        self._snapshot = Snapshot(backbone) if is_frozen else None

    # Precision and compiling.

    def round_weights(self, backbone: Any) -> None:
        """Round frozen weights once. Autocast would do so in each pass, and keep each copy."""
        self._low_precision = self.frozen_precision if backbone.is_frozen else None
        device = backbone.mean.device
        dtype = None
        if self.cache.max_bytes and backbone.is_fixed:
            with self.autocast():
                dtype = torch.bfloat16 if self._low_precision else autocast_type(device)
        for layer in _linear_layers(backbone):
            if self._low_precision and device.type == "cpu":
                layer.rounded = PackedWeight(layer.weight, self._low_precision)
            else:
                layer.rounded = CastWeight(layer.weight, dtype) if dtype else None

    @contextmanager
    def block_precision(self, device: torch.device) -> Iterator[None]:
        """Enter the arithmetic that holds for the blocks alone."""
        with ExitStack() as exits:
            if self.tf32:
                exits.enter_context(tensor_float_32(True))
            if self._low_precision == "bf16":
                exits.enter_context(torch.autocast(device.type, torch.bfloat16))
            yield

    def block_function(self, training: bool, device: torch.device) -> Callable[..., Tensor]:
        """Return `run_block`, or its compiled form. Only a training step is ever compiled."""
        has_packed_weights = self._low_precision and device.type == "cpu"
        if self.compiler.backend and training and not has_packed_weights:
            return self.compiler.run_block
        return run_block

    # The three kinds of cached feature. Each is computed as usual if no key can describe it.

    def class_tokens(self, backbone: Any, images: KeyedImages) -> Tensor:
        """Return the raw class tokens without an attachment."""
        if images.queries is not None and images.keys_hold:
            return images.queries.clone()
        # A low precision takes the place of autocast, so that all passes share their features.
        dtype = None if self._low_precision else autocast_type(images.device)
        variant = self._variant(backbone, images, dtype)
        if variant is None:
            return backbone.raw_class_token(images.pixels)

        def forward(pixels: Tensor) -> Tensor:
            # Both switches hold for one thread only.
            with torch.no_grad(), torch.autocast(pixels.device.type, dtype, enabled=bool(dtype)):
                return backbone.raw_class_token(pixels)

        return self.cache.class_tokens(backbone, images, variant, forward).to(images.device)

    def batch_features(
        self,
        backbone: Any,
        images: KeyedImages,
        tensors: Mapping[str, Tensor],
        compute: Callable[[], Tensor],
    ) -> Tensor:
        """Return `compute()`, which depends on the images, the backbone and `tensors` alone."""
        variant = self._evaluation_variant(backbone, images)
        if variant is None:
            return compute()
        # Rounding depends on the batch, so that is a part of each key.
        attached = hash_tensors(tensors), hash(images.hashes)
        keys = [(image, variant, attached) for image in images.hashes]
        return self.cache.get(keys, lambda rows: compute()[rows], recurring=True).to(images.device)

    def image_features(self, backbone: Any, images: KeyedImages, attachment: Attachment) -> Tensor:
        """Return `backbone(images, attachment)`, for an attachment that differs by image."""
        variant = self._evaluation_variant(backbone, images)
        if variant is None or not isinstance(attachment, Separable):
            return backbone(images, attachment)

        def compute(rows: list[int]) -> Tensor:
            # Which images are missing depends on the run's past, and rounding on the batch.
            parts = [[row] for row in rows] if images.is_cpu else [rows]
            return torch.cat([backbone(images[part], attachment.of_images(part)) for part in parts])

        kind: type = type(attachment)
        keys = []
        for row, image in enumerate(images.hashes):
            content = hash_tensors(attachment.of_images([row]).content())
            keys.append((image, variant, kind, content))
        return self.cache.get(keys, compute, recurring=True).to(images.device)

    def _evaluation_variant(self, backbone: Any, images: KeyedImages) -> Variant | None:
        """Features under an attachment are cached only for images that come again."""
        if not (self.cache.max_bytes and images.recurring) or torch.is_grad_enabled():
            return None
        return self._variant(backbone, images, autocast_type(images.device))

    def _variant(
        self, backbone: Any, images: KeyedImages, dtype: torch.dtype | None
    ) -> Variant | None:
        """Return the backbone's part of a key, or None if these features must not be cached.

        A method may change the backbone between two calls, so each call looks at it again.
        """
        if backbone.training or not (images.hashes and images.keys_hold):
            return None
        if self._snapshot and not self._snapshot.holds():
            self.begin_pass(backbone)
        if self._snapshot is None or self._snapshot.layers is None:
            return None
        arithmetic = self._low_precision, dtype, self.tf32, torch.backends.mkldnn.enabled
        return self.cache.variant((self._snapshot.layers, arithmetic, images.device.type))


#: Serves every backbone outside a run. It caches, rounds and compiles nothing.
OUTSIDE_A_RUN = Execution()


def _linear_layers(backbone: Any) -> list[Linear]:
    """Return the layers that take rounded weights: those of plain blocks."""
    return [layer for layer in backbone.modules() if isinstance(layer, Linear)]
