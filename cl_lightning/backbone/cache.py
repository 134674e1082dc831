"""The feature cache: in memory for one run, and on disk for features without an attachment."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from cl_lightning.backbone.fingerprint import weight_checksum, weight_versions
from cl_lightning.backbone.fixed_groups import FixedGroups, Forward
from cl_lightning.core.keyed_images import KeyedImages
from cl_lightning.core.store import Store, feature_key
from cl_lightning.core.tensors import coloured_images, hash_tensors

#: What Python and torch spend on an entry beside its values, roughly.
_OVERHEAD_BYTES = 1024


@dataclass(eq=False)
class Variant:
    """One way in which the present weights compute. It is a part of every key.

    Attributes:
        settings: The layers' settings, the precision and the kind of device.
        store_key: Names the variant in any process, once the store has been asked.
        group_size: The size of its `FixedGroups` on a CPU, once that has been tried.
    """

    settings: Hashable
    store_key: str | None = None
    group_size: int | None = None


class FeatureCache:
    """Holds one feature for each key: an image's hash, a `Variant`, and what was attached.

    On a CPU a feature has the same bits whether it was cached or is computed anew, so a resumed
    run can start with an empty cache.

    Args:
        max_bytes: Once the features fill this much memory, no more are added.
        store: Where features without an attachment lie on disk, for all runs.

    Attributes:
        computed, found: The images without an attachment that took a pass, and those that the
            store had.
    """

    def __init__(self, max_bytes: int = 0, store: Store | None = None) -> None:
        self.max_bytes, self.store = max_bytes, store
        self.bytes = self.computed = self.found = 0
        self._features: dict[Hashable, Tensor] = {}
        self._recurring: set[Hashable] = set()
        self._variants: dict[Hashable, Variant] = {}
        self._groups = FixedGroups()
        self._versions: list[int] = []
        self._checksum = b""
        self._weights_hash: str | None = None

    def __len__(self) -> int:
        return len(self._features)

    def check_weights(self, backbone: nn.Module) -> bool:
        """Forget everything if the weights have changed, and say so. Call this ahead of a pass."""
        versions, checksum = weight_versions(backbone), weight_checksum(backbone)
        if (versions, checksum) == (self._versions, self._checksum):
            return False
        self._versions, self._checksum = versions, checksum
        self._features, self._recurring, self.bytes = {}, set(), 0
        if self._weights_hash is not None:
            self._leave_store()  # The run has tuned the backbone, so no other has these weights.
        return True

    def variant(self, settings: Hashable) -> Variant:
        """Return the one object for these settings, which is much quicker to look up than they."""
        return self._variants.setdefault(settings, Variant(settings))

    def get(
        self, keys: Sequence[Hashable], compute: Callable[[list[int]], Tensor], recurring: bool
    ) -> Tensor:
        """Return each key's feature, on the CPU. `compute` gives those of the missing rows.

        Features that are not `recurring` last only until the next `sweep`.
        """
        features = {key: self._features[key] for key in keys if key in self._features}
        missing = {key: row for row, key in enumerate(keys) if key not in features}
        if missing:
            computed = compute(list(missing.values())).detach().cpu()
            for key, feature in zip(missing, computed, strict=True):
                features[key] = feature
                self._add(key, feature)
        if recurring:
            self._recurring.update(keys)
        return torch.stack([features[key] for key in keys])

    def class_tokens(
        self, backbone: Any, images: KeyedImages, variant: Variant, forward: Forward
    ) -> Tensor:
        """Return `forward(images)` in float32: from memory, else from the store, else computed."""

        def read_or_compute(rows: list[int]) -> Tensor:
            pixels = images.pixels if len(rows) == len(images) else images[rows]
            hashes = [images.hashes[row] for row in rows]
            return self._read_or_compute(backbone, pixels, hashes, variant, forward)

        keys = [(image, variant) for image in images.hashes]
        return self.get(keys, read_or_compute, images.recurring)

    def sweep(self) -> None:
        """Drop all but the recurring features that were asked for since the last sweep."""
        self._features = {
            key: feature for key, feature in self._features.items() if key in self._recurring
        }
        self._recurring = set()
        self.bytes = sum(map(_size, self._features.values()))

    def close(self) -> None:
        """Let go of the store's file and of the threads."""
        if self.store:
            self.store.close()
        self._groups.close()

    def _add(self, key: Hashable, feature: Tensor) -> None:
        if self.bytes + _size(feature) <= self.max_bytes:
            self._features[key] = feature.clone()  # A row would keep its whole batch alive.
            self.bytes += _size(feature)

    def _read_or_compute(
        self, backbone: Any, pixels: Tensor, hashes: list[str], variant: Variant, forward: Forward
    ) -> Tensor:
        if variant.store_key is None:
            self._leave_store_if_changed(backbone)
            if self.store:
                variant.store_key = self._store_key(backbone, pixels, variant, forward)
        keys = [feature_key(image, variant.store_key or "") for image in hashes]
        entries = self.store.read(keys) if self.store else {}
        missing = [row for row, key in enumerate(keys) if key not in entries]
        self.found += len(entries)
        self.computed += len(missing)
        if missing:
            pixels = pixels if len(missing) == len(keys) else pixels[missing]
            features = self._compute(backbone, pixels, variant, forward).float().cpu().numpy()
            new = {keys[row]: each.tobytes() for row, each in zip(missing, features, strict=True)}
            entries |= new
            self._leave_store_if_changed(backbone)
            if self.store:
                self.store.write(new)
        values = bytearray().join(entries[key] for key in keys)
        return torch.frombuffer(values, dtype=torch.float32).view(len(keys), -1)

    def _compute(self, backbone: Any, pixels: Tensor, variant: Variant, forward: Forward) -> Tensor:
        if not pixels.is_cpu:
            return forward(pixels)
        if variant.group_size is None:
            variant.group_size = self._groups.choose_size(forward, pixels, backbone.num_tokens)
        return self._groups.run(forward, pixels, variant.group_size)

    def _store_key(self, backbone: Any, pixels: Tensor, variant: Variant, forward: Forward) -> str:
        """Hash the weights, the settings, and the bits that one fixed image's feature has here.

        Those bits stand for the code, the libraries and the processor.
        """
        if self._weights_hash is None:
            tensors = dict([*backbone.named_parameters(), *backbone.named_buffers()])
            self._weights_hash = hash_tensors(tensors)
        probe = probe_image(pixels.shape[-1]).to(pixels.device)
        feature = self._groups.run(forward, probe, 1) if probe.is_cpu else forward(probe)
        facts = self._weights_hash, variant.settings, hash_tensors({"probe": feature})
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    def _leave_store_if_changed(self, backbone: nn.Module) -> None:
        """Keep a write to `.data`, which may be undone before the pass ends, from other runs."""
        if self.store and weight_checksum(backbone) != self._checksum:
            self._leave_store()

    def _leave_store(self) -> None:
        if self.store:
            self.store.close()
            self.store = None


def probe_image(size: int) -> Tensor:
    """Return the fixed image [1, 3, size, size] whose feature tells how this process computes."""
    return coloured_images(1, size)


def _size(feature: Tensor) -> int:
    return feature.nbytes + _OVERHEAD_BYTES
