"""The processor time that a loader worker spends on one of the flagship's training images."""

import time
from statistics import median

import numpy as np

from cl_lightning.bench.flagship import AUGMENTATION
from cl_lightning.data.catalog import Sample
from cl_lightning.data.images.device_augmentation import DeviceTransform
from cl_lightning.data.images.transforms import make_transform
from cl_lightning.data.loading import GlobalBatches, RankInfo, ShardedImages

IMAGE_SIZE, BATCH_SIZE = 224, 64


def time_loaders(repeats: int) -> dict[str, float]:
    """Return the seconds for an image when Pillow augments it, and when the device will."""
    # Arrays of 32 px in memory, as the source `cifar100` holds them.
    arrays = np.random.default_rng(0).integers(0, 256, (4 * BATCH_SIZE, 32, 32, 3), np.uint8)
    images = [(Sample(str(index), pixels, "class"), 0) for index, pixels in enumerate(arrays)]
    pillow = make_transform(IMAGE_SIZE, 1.0, AUGMENTATION, keep_bytes=True)
    device = DeviceTransform(IMAGE_SIZE, 1.0, AUGMENTATION, "bicubic")
    datasets = {
        "pillow": ShardedImages(images, pillow, RankInfo()),
        "device": ShardedImages(images, device, RankInfo()),
    }
    seconds: dict[str, list[float]] = {name: [] for name in datasets}
    for _ in range(2 * repeats + 1):
        for name, dataset in datasets.items():
            start = time.process_time()
            for batch in GlobalBatches(len(images), BATCH_SIZE, epoch_seed=lambda: 0):
                dataset[batch]
            seconds[name].append((time.process_time() - start) / len(images))
    return {name: median(times) for name, times in seconds.items()}
