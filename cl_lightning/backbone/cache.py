"""Features that the backbone has computed already."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol, Self, runtime_checkable

import torch
from torch import Tensor, nn

from cl_lightning.backbone.layers import describe_layers
from cl_lightning.backbone.linear import autocast_type
from cl_lightning.core import internals
from cl_lightning.core.tensors import hash_tensors

#: What Python and torch spend on an entry beside its values, roughly.
_OVERHEAD_BYTES = 1024


@runtime_checkable
class Separable(Protocol):
    """An attachment whose type and `content` decide all that it does to each image."""

    def content(self) -> Mapping[str, Tensor]: ...

    def of_images(self, rows: list[int]) -> Self: ...


@dataclass
class _Known:
    """A tensor of images, and what is known of it while it is unchanged."""

    images: Tensor
    version: int
    names: tuple[Hashable, ...] | None
    lasting: bool
    queries: Tensor | None
    stems: dict[Hashable, Tensor] = field(default_factory=dict)


class FeatureCache:
    """Keeps features by content: hashes of the pixels and of all that was attached, and precision.

    It does nothing until the trainer names the images of a batch. A feature is the same, bit for
    bit, whether it was kept or is computed anew, so a resumed run can start with an empty cache.

    Args:
        max_bytes: Once the features fill this much memory, no more are added.
    """

    def __init__(self, max_bytes: int = 0) -> None:
        self.max_bytes = max_bytes
        self.bytes = 0
        self._features: dict[Hashable, Tensor] = {}
        self._wanted: set[Hashable] = set()
        self._known: list[_Known] = []
        self._weights: list[int] = []
        self._versions: list[int] = []
        #: What `describe_layers` gave when the features were computed.
        self.layers: Hashable | None = None

    # What the trainer calls.

    def check_weights(self, backbone: nn.Module) -> bool:
        """Forget everything if the backbone has changed, and say so. Call this ahead of a pass."""
        tensors = [*backbone.parameters(), *backbone.buffers()]
        self._versions = _versions(backbone)
        weights = [*torch.cat([*map(_checksum, tensors)]).tolist(), *self._versions]
        if changed := weights != self._weights:
            self._weights, self._known = weights, []
            self._keep_only(set())
        return changed

    def weights_were_written(self, backbone: nn.Module) -> bool:
        """Tell, more quickly than `check_weights`, whether autograd has seen a change since."""
        return bool(self._versions) and _versions(backbone) != self._versions

    def check_layers(self, backbone: nn.Module) -> None:
        """Forget all features unless the layers are known to compute as they did."""
        layers = describe_layers(backbone)
        if layers is None or layers != self.layers:
            self._keep_only(set())
            for known in self._known:
                known.stems.clear()
        self.layers = layers

    def show(
        self,
        images: Tensor,
        names: Sequence[Hashable] | None = None,
        lasting: bool = False,
        queries: Tensor | None = None,
    ) -> None:
        """Announce the present batch.

        Args:
            images: The very tensor that the method gets.
            names: A hash of each image, if it looks the same whenever it is loaded.
            lasting: Whether the images come again after later tasks.
            queries: What stands for their unprompted class tokens, [N, D].
        """
        given = None if names is None else tuple(names)
        self._known = [_Known(images, internals.version_of(images), given, lasting, queries)]

    def sweep(self) -> None:
        """Keep only the features of lasting images that were asked for since the last sweep."""
        self._keep_only(self._wanted)

    # What the backbone and the methods call.

    @contextmanager
    def bypassed(self) -> Iterator[None]:
        """Know no images for a while."""
        known, self._known = self._known, []
        try:
            yield
        finally:
            self._known = known

    def names_of(self, images: Tensor) -> tuple[Hashable, ...] | None:
        """Return the hash of each image, if they are unaugmented images of the present batch."""
        return known.names if (known := self._find(images)) else None

    def select(self, images: Tensor, mask: Tensor) -> Tensor:
        """Return `images[mask]`, under the names that these images have."""
        chosen = images[mask]
        if (known := self._find(images)) and known.names:
            names = tuple(x for x, taken in zip(known.names, mask.tolist(), strict=True) if taken)
            self._known.append(
                _Known(chosen, internals.version_of(chosen), names, known.lasting, None)
            )
        return chosen

    def stem(self, images: Tensor, compute: Callable[[], Tensor]) -> Tensor:
        """Return the first block's input, which all passes over a batch share."""
        if not (self.max_bytes and (known := self._find(images))):
            return compute()
        if (precision := autocast_type(images.device)) not in known.stems:
            known.stems[precision] = compute()
        return known.stems[precision].clone()

    def query(self, images: Tensor, compute: Callable[[], Tensor]) -> Tensor:
        """Return the unprompted class tokens."""
        if (known := self._find(images)) and known.queries is not None:
            return known.queries.clone()
        return self._of_batch(known, None, compute) if known and known.names else compute()

    def under(
        self, images: Tensor, content: Mapping[str, Tensor], compute: Callable[[], Tensor]
    ) -> Tensor:
        """Return features that depend on the images, the backbone and `content` alone."""
        if not (known := self._evaluated(images)):
            return compute()
        return self._of_batch(known, hash_tensors(content), compute)

    def each(self, images: Tensor, attachment: object, compute: Callable[..., Tensor]) -> Tensor:
        """Return `compute(images, attachment)`, for an attachment that differs by image."""
        if not (known := self._evaluated(images)) or not isinstance(attachment, Separable):
            return compute(images, attachment)
        kind = type(attachment), autocast_type(images.device)
        keys = [
            (name, kind, hash_tensors(attachment.of_images([row]).content()))
            for row, name in enumerate(known.names or ())
        ]
        found = {row: self._features[key] for row, key in enumerate(keys) if key in self._features}
        missing = [row for row in range(len(keys)) if row not in found]
        # Which images are missing depends on the run's past, and rounding depends on the batch.
        for rows in [[row] for row in missing] if images.is_cpu else filter(None, [missing]):
            features = compute(images[rows], attachment.of_images(rows)).cpu()
            for row, feature in zip(rows, features, strict=True):
                found[row] = feature
                self._store(keys[row], feature)
        self._wanted.update(keys)
        return torch.stack([found[row] for row in range(len(keys))]).to(images.device)

    def _find(self, images: Tensor) -> _Known | None:
        found = (
            x
            for x in self._known
            if x.images is images and x.version == internals.version_of(images)
        )
        return None if images.requires_grad else next(found, None)

    def _evaluated(self, images: Tensor) -> _Known | None:
        known = self._find(images)
        usable = self.max_bytes and known and known.lasting and not torch.is_grad_enabled()
        return known if usable else None

    def _of_batch(
        self, known: _Known, content: str | None, compute: Callable[[], Tensor]
    ) -> Tensor:
        key = known.names, autocast_type(known.images.device), content
        if known.lasting:
            self._wanted.add(key)
        if key in self._features:
            return self._features[key].to(known.images.device, copy=True)
        self._store(key, features := compute())
        return features

    def _store(self, key: Hashable, features: Tensor) -> None:
        if self.bytes + _size(features) <= self.max_bytes:
            self._features[key] = features.detach().to("cpu", copy=True)
            self.bytes += _size(features)

    def _keep_only(self, keys: set[Hashable]) -> None:
        self._features = {key: x for key, x in self._features.items() if key in keys}
        self.bytes, self._wanted = sum(map(_size, self._features.values())), set()


def _versions(backbone: nn.Module) -> list[int]:
    return [internals.version_of(x) for x in (*backbone.parameters(), *backbone.buffers())]


def _checksum(tensor: Tensor) -> Tensor:
    """Sum the bits, weighted by row and by column, [2]. A hash would need them all on the CPU."""
    bits = torch.atleast_2d(tensor.detach().float()).flatten(1).view(torch.int32)

    def weighted(axis: int) -> Tensor:
        sums = bits.sum(axis, dtype=torch.int32)
        positions = torch.arange(1, 2 * len(sums), 2, dtype=torch.int32, device=bits.device)
        return positions.mul_(sums).sum(dtype=torch.int32)

    return torch.stack([weighted(0), weighted(1)])


def _size(features: Tensor) -> int:
    return features.nbytes + _OVERHEAD_BYTES
