"""Loaders that cut the global batch first and then shard it, so all world sizes see the same."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch.utilities import move_data_to_device
from lightning_utilities.core.apply_func import apply_to_collection
from timm.data.distributed_sampler import RepeatAugSampler
from torch import Tensor
from torch.utils.data import Dataset, Sampler

from cl_lightning.core import internals
from cl_lightning.core.errors import CLLightningError
from cl_lightning.core.keyed_images import KeyedImages
from cl_lightning.core.seeding import derive_seed, private_cpu_generators, seed_cpu_generators
from cl_lightning.core.stage import SampledData
from cl_lightning.core.store import image_hash
from cl_lightning.core.task import Batch
from cl_lightning.core.tensors import hash_tensors
from cl_lightning.data.images.device_augmentation import DeviceTransform, Drawn, change_colours
from cl_lightning.data.images.reading import Reading
from cl_lightning.data.images.transforms import Transform, to_unit_range
from cl_lightning.data.streams.cutting import Arrival, Labelled

#: From this size on, shared memory is the quicker way from a worker.
_SHARED_MEMORY_BYTES = 2**18


@dataclass(frozen=True)
class RankInfo:
    """A process's place among all ranks."""

    rank: int = 0
    world_size: int = 1

    def shard(self, global_size: int) -> tuple[list[int], Tensor]:
        """Return this rank's positions in a global batch, and their weights.

        A rank whose shard is empty gets one row of weight 0, so that it joins every collective.
        """
        positions = list(range(self.rank, global_size, self.world_size))
        return (positions, torch.ones(len(positions))) if positions else ([0], torch.zeros(1))


class GlobalBatch(NamedTuple):
    """Images by index, and the seed of each one's augmentation."""

    indices: list[int]
    seeds: list[int]


@dataclass(frozen=True)
class GlobalBatches(Sampler[GlobalBatch]):
    """Cuts `size` images into batches: shuffled by `epoch_seed()`, or in order without it.

    The seed is asked for when an epoch starts, so it holds after a resume and with workers.
    """

    size: int
    batch_size: int
    epoch_seed: Callable[[], int] | None
    repeats: int = 1
    drop_last: bool = False

    def __len__(self) -> int:
        shown = len(self._repeated()) if self.repeats > 1 else self.size
        if self.drop_last and shown > self.batch_size:
            return shown // self.batch_size
        return math.ceil(shown / self.batch_size)

    def __iter__(self) -> Iterator[GlobalBatch]:
        seed, order = 0, list(range(self.size))
        if self.epoch_seed:
            seed = self.epoch_seed()
            if self.repeats > 1:
                sampler = self._repeated()
                sampler.set_epoch(seed)
                order = list(sampler)
            else:
                generator = torch.Generator().manual_seed(seed)
                order = torch.randperm(self.size, generator=generator).tolist()
        for start in range(0, len(self) * self.batch_size, self.batch_size):
            indices = order[start : start + self.batch_size]
            # Each copy of an image counts as an image of its own, so they are augmented apart.
            seeds = []
            for position, index in enumerate(indices, start):
                copy = position % self.repeats
                seeds.append(derive_seed(seed, index + copy * self.size))
            yield GlobalBatch(indices, seeds)

    def _repeated(self) -> RepeatAugSampler:
        # As one replica: sharding the global batch gives rank r the positions r, r + W, … too.
        # DeiT cuts an epoch to a multiple of 256, for which older timm leaves a small set empty.
        multiple = 256 if self.size >= 256 else 0
        return RepeatAugSampler(
            range(self.size), 1, 0, num_repeats=self.repeats, selected_round=multiple
        )


@dataclass(frozen=True)
class ChainedBatches(Sampler[GlobalBatch]):
    """The batches of several sets whose images lie end to end. No batch spans two sets.

    Attributes:
        limit: The most batches that each set gives.
        indices: Each image's index in the data set, if that holds other images too.
    """

    sets: Sequence[GlobalBatches]
    limit: int | None = None
    indices: Sequence[int] | None = None

    def lengths(self) -> list[int]:
        """Return the number of batches that each set gives."""
        return [min(len(batches), self.limit or len(batches)) for batches in self.sets]

    def __len__(self) -> int:
        return sum(self.lengths())

    def __iter__(self) -> Iterator[GlobalBatch]:
        offset = 0
        for batches in self.sets:
            for indices, seeds in islice(batches, self.limit):
                indices = [offset + index for index in indices]
                if self.indices is not None:
                    indices = [self.indices[index] for index in indices]
                yield GlobalBatch(indices, seeds)
            offset += batches.size


@dataclass(frozen=True)
class ArrivingBatches(Sampler[GlobalBatch]):
    """The batches that a stream has fixed. Each comes several times in a row, augmented anew."""

    arrival: Arrival
    epoch_seed: Callable[[], int]

    def __len__(self) -> int:
        return len(self.arrival.batch_sizes) * self.arrival.steps_per_batch

    def __iter__(self) -> Iterator[GlobalBatch]:
        seed, start, step = self.epoch_seed(), 0, self.arrival.steps_before
        for size in self.arrival.batch_sizes:
            for _ in range(self.arrival.steps_per_batch):
                seeds = [derive_seed(seed, step, row) for row in range(size)]
                yield GlobalBatch(list(range(start, start + size)), seeds)
                step += 1
            start += size


Batches = GlobalBatches | ChainedBatches | ArrivingBatches


class LocalBatch(NamedTuple):
    """A `Batch` on its way from a loader, with each image's index and, if unaugmented, its hash."""

    inputs: Tensor | Drawn
    labels: Tensor
    weights: Tensor
    global_size: int
    indices: Tensor
    hashes: list[str]
    global_classes: tuple[int, ...]

    @property
    def pixel_bytes(self) -> int:
        """The size of unaugmented images."""
        assert isinstance(self.inputs, Tensor)
        return self.inputs.nbytes

    def clone(self) -> "LocalBatch":
        """Copy the tensors. One from a worker holds a file open for as long as it lives."""
        return apply_to_collection(self, Tensor, Tensor.clone)


@dataclass(frozen=True)
class ShardedImages(Dataset[LocalBatch | CLLightningError]):
    """Maps a global batch to this rank's share. Each image's augmentation has its own seed."""

    images: Sequence[Labelled]
    transform: Transform | DeviceTransform
    rank_info: RankInfo
    hashed: bool = False
    read: Reading = Reading()  # noqa: RUF009 (frozen)

    def __getitem__(self, batch: GlobalBatch) -> LocalBatch | CLLightningError:
        positions, _ = self.rank_info.shard(len(batch.indices))
        indices = [batch.indices[position] for position in positions]
        prepare: Callable[..., Any]
        collate: Callable[..., Tensor | Drawn]
        if isinstance(self.transform, DeviceTransform):
            prepare, collate = self.transform.draw, self.transform.collate
        else:
            prepare, collate = self.transform, torch.stack
        inputs: list[Any] = []
        with private_cpu_generators():
            for position, index in zip(positions, indices, strict=True):
                seed_cpu_generators(batch.seeds[position])
                try:
                    inputs.append(prepare(self.read(self.images[index][0].image)))
                except CLLightningError as error:
                    # Raised in a worker, it would arrive with a traceback in its message.
                    return error
        hashes = []
        if self.hashed:
            for index, pixels in zip(indices, inputs, strict=True):
                sample, _ = self.images[index]
                hashes.append(image_hash(sample.content, hash_tensors({"pixels": pixels})))
        return self.without_pixels(batch)._replace(inputs=collate(inputs), hashes=hashes)

    def without_pixels(self, batch: GlobalBatch) -> LocalBatch:
        """Return this rank's share with empty images, and read no file."""
        positions, weights = self.rank_info.shard(len(batch.indices))
        indices = [batch.indices[position] for position in positions]
        labels = torch.tensor([self.images[index][1] for index in indices])
        empty = torch.zeros(len(indices), 3, 0, 0)
        classes = tuple(sorted({self.images[index][1] for index in batch.indices}))
        size = len(batch.indices)
        return LocalBatch(empty, labels, weights, size, torch.tensor(indices), [], classes)


@dataclass
class _ExchangeableBatches(Sampler[GlobalBatch]):
    """A `DataLoader` takes no other sampler once it is built."""

    batches: Batches

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[GlobalBatch]:
        return iter(self.batches)


class ImageLoader:
    """A `DataLoader` over `ShardedImages` that yields on the device, and raises what it is sent.

    Its workers start once, and last until `close`.
    """

    def __init__(
        self,
        images: ShardedImages,
        batches: Batches,
        num_workers: int,
        device: torch.device,
    ) -> None:
        self.images, self.transform, self.device = images.images, images.transform, device
        self._dataset, self._sampler = images, _ExchangeableBatches(batches)
        #: What stands for each image's raw class token, [images, D], on the device.
        self.queries: Tensor | None = None
        #: False if the queries are all that is needed of the images.
        self.reads_pixels = True
        #: Changes the colours on the device. A run that compiles puts its compiled form here.
        self.recolour: Callable[..., Tensor] = change_colours
        workers = min(usable_workers(num_workers), len(batches))
        self.loader = torch.utils.data.DataLoader(
            images,
            batch_size=None,
            sampler=self._sampler,
            num_workers=workers,
            persistent_workers=workers > 0,
            collate_fn=_small_tensors_as_arrays,
            # Without its own generator, a loader draws from the global one.
            generator=torch.Generator(),
        )

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Batch]:
        for local in self.local_batches():
            yield self.to_batch(local)

    def set_batches(self, batches: Batches) -> None:
        """Let the next pass take other batches of the same images, with the same workers."""
        self._sampler.batches = batches

    def local_batches(self) -> Iterator[LocalBatch]:
        """Yield what the workers give, on the CPU."""
        if not self.reads_pixels:
            yield from map(self._dataset.without_pixels, self._sampler)
            return
        for local in self.loader:
            if isinstance(local, CLLightningError):
                raise local
            yield apply_to_collection(local, np.ndarray, torch.from_numpy)

    def to_batch(self, local: LocalBatch, recurring: bool = False) -> Batch:
        """Finish a batch on the device. `recurring` images come again after later tasks."""
        sent = self._send(local)
        if isinstance(self.transform, DeviceTransform):
            images = self.transform.apply(sent.inputs, self.recolour)
        else:
            images = to_unit_range(sent.inputs)
        if sent.hashes or self.queries is not None:
            queries = None if self.queries is None else self.queries[sent.indices]
            images = KeyedImages.wrap(images, sent.hashes, recurring, queries)
        # `local` may come again at the next evaluation, whatever is done to this batch.
        labels, weights = sent.labels.clone(), sent.weights.clone()
        return Batch(images, labels, weights, local.global_size, local.global_classes)

    def close(self) -> None:
        """End the workers. Lightning holds on to a loader after its fit."""
        internals.end_workers(self.loader)

    def _send(self, local: LocalBatch) -> Any:
        if self.device == torch.device("cpu"):
            return local
        if self.device.type == "cuda":
            # A copy from pinned memory does not wait for the device. The loader's own pinning
            # leaks two file descriptors for each lasting worker (pytorch/pytorch#91252).
            local = apply_to_collection(local, Tensor, Tensor.pin_memory)
        return move_data_to_device(local, self.device)


def _small_tensors_as_arrays(local: Any) -> Any:
    """A worker hands each tensor over on a connection of its own, and all arrays in one message."""

    def as_array_if_small(tensor: Tensor) -> Tensor | np.ndarray:
        return tensor.numpy() if tensor.nbytes < _SHARED_MEMORY_BYTES else tensor

    return apply_to_collection(local, Tensor, as_array_if_small)


def usable_workers(wanted: int) -> int:
    """Limit a number of workers to the cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return min(wanted, len(os.sched_getaffinity(0)))
    return min(wanted, os.cpu_count() or 1)


@dataclass(frozen=True)
class SampledLoader:
    """Shards the batches that a method draws itself."""

    data: SampledData
    rank_info: RankInfo
    epoch_seed: Callable[[], int]

    def __len__(self) -> int:
        return self.data.steps

    def __iter__(self) -> Iterator[Batch]:
        for inputs, labels in self.data.draw(torch.Generator().manual_seed(self.epoch_seed())):
            positions, weights = self.rank_info.shard(len(labels))
            yield Batch(inputs[positions], labels[positions], weights, len(labels))
