"""The frozen backbone's own features: each image's is computed once, whichever run asks first."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from cl_lightning.core.store import Store, feature_key
from cl_lightning.core.tensors import coloured_images, hash_tensors

#: A CPU multiplies at nearly its full rate from about so many tokens on.
_TOKENS = 800
#: The value of each pixel in the images that fill a group up.
BLANK = 0.3


class PlainFeatures:
    """Computes class tokens without an attachment, and keeps them in a `Store`.

    On a CPU, a token has the same bits whatever its batch and the number of threads. For that,
    images pass in groups of one fixed size, and each group has one thread to itself.

    A stored feature is found by the image, the weights, the layers' settings, and the bits that one
    fixed image's feature has here. Those bits stand for the code, the libraries and the processor.

    Attributes:
        computed, found: The images so far that took a pass, and those that the store had.
    """

    def __init__(self, store: Store | None = None) -> None:
        self.store, self.computed, self.found = store, 0, 0
        self._weights: str | None = None
        self._models: dict[Hashable, str] = {}
        self._group_sizes: dict[Hashable, int] = {}
        self._pool: ThreadPoolExecutor | None = None

    def of(
        self,
        backbone: Any,
        images: Tensor,
        names: Sequence[Hashable],
        layers: Hashable | None,
        arithmetic: Hashable,
        run: Callable[[Tensor], Tensor],
    ) -> Tensor:
        """Return `run(images)`, [N, D] in float32.

        `names` are hashes of the images, and `layers` is what `describe_layers` gives.
        """
        store = None if layers is None else self.store
        context = layers, arithmetic, images.device.type
        if store and context not in self._models:
            self._models[context] = self._describe_model(backbone, images, context, run)
        model = self._models.get(context, "")
        keys = [feature_key(str(name), model) for name in names]
        found = store.read(keys) if store else {}
        if missing := {key: row for row, key in enumerate(keys) if key not in found}:
            rows = images if len(missing) == len(keys) else images[list(missing.values())]
            tokens = self._in_groups(backbone, rows, context, run) if rows.is_cpu else run(rows)
            new = dict(
                zip(missing, (x.tobytes() for x in tokens.float().cpu().numpy()), strict=True)
            )
            found |= new
            if store:
                store.write(new)
        self.computed += len(missing)
        self.found += len(keys) - len(missing)
        values = torch.frombuffer(
            bytearray().join(map(found.__getitem__, keys)), dtype=torch.float32
        )
        return values.view(len(keys), -1).to(images.device, copy=True)

    def weights_changed(self) -> None:
        """Leave the store once the run has tuned the backbone: no other run has those weights."""
        if self._weights is not None:
            self.close()
            self.store = None

    def close(self) -> None:
        if self.store:
            self.store.close()
        if self._pool:
            self._pool.shutdown()
            self._pool = None

    def _describe_model(
        self, backbone: Any, images: Tensor, context: Hashable, run: Callable[[Tensor], Tensor]
    ) -> str:
        if self._weights is None:
            tensors = dict([*backbone.named_parameters(), *backbone.named_buffers()])
            self._weights = hash_tensors(tensors)
        probe = probe_image(images.shape[-1]).to(images.device)
        [feature] = self._each_on_one_thread(run, [probe]) if probe.is_cpu else [run(probe)]
        facts = self._weights, context, hash_tensors({"probe": feature})
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    def _in_groups(
        self, backbone: Any, images: Tensor, context: Hashable, run: Callable[[Tensor], Tensor]
    ) -> Tensor:
        def filled(group: Tensor, size: int) -> Tensor:
            blanks = group.new_full((size - len(group), *group.shape[1:]), BLANK)
            return torch.cat([group, blanks]).contiguous()

        if context not in self._group_sizes:
            size = min(2 ** (max(_TOKENS // backbone.num_tokens, 1).bit_length() - 1), 8)
            if size > 1:
                # Some libraries sum the last rows of a product in another order than the rest.
                [trial] = self._each_on_one_thread(run, [filled(images[:0], size)])
                size = size if (trial == trial[0]).all() else 1
            self._group_sizes[context] = size
        size = self._group_sizes[context]
        groups = [filled(group, size) for group in images.split(size)]
        return torch.cat(self._each_on_one_thread(run, groups))[: len(images)]

    def _each_on_one_thread(
        self, run: Callable[[Tensor], Tensor], groups: list[Tensor]
    ) -> list[Tensor]:
        if (threads := torch.get_num_threads()) == 1:
            return [run(group) for group in groups]
        self._pool = self._pool or ThreadPoolExecutor(threads, initializer=_take_one_thread)
        try:
            return list(self._pool.map(run, groups))
        finally:
            torch.set_num_threads(threads)  # Threads that start later take the latest number.


def _take_one_thread() -> None:
    torch.get_num_threads()  # A thread's first call sets it up, which would undo the next line.
    torch.set_num_threads(1)


def probe_image(size: int) -> Tensor:
    """Return the fixed image [1, 3, size, size] whose feature tells how this process computes."""
    return coloured_images(1, size)
