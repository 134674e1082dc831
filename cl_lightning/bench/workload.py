"""What the benchmark runs: its sizes and recipe, on random weights and made-up images."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

TASKS = 10
CLASSES_PER_TASK = 2
LR = 2.8125e-3
MIN_CROP_AREA = 0.05


@dataclass(frozen=True)
class Workload:
    """The sizes of a step or of a stream.

    Attributes:
        architecture: A timm name.
        train_images, test_images: Those of each class.
        width: Replaces the architecture's own.
    """

    architecture: str
    image_size: int
    batch_size: int
    epochs: int = 1
    train_images: int = 0
    test_images: int = 0
    width: int | None = None


class Sizes(NamedTuple):
    """The workloads of the benchmark's parts. A forward pass has the step's.

    In `host`, the ViT is so narrow that Python and the start of each operation are all the cost.
    """

    step: Workload
    run: Workload
    study: Workload
    flagship: Workload
    host: Workload = Workload(
        "vit_tiny_patch16_224", 32, 2, train_images=10, test_images=1, width=24
    )


#: Images are 5 to 2, as in the small protocol.
SIZES = {
    "cpu": Sizes(
        Workload("vit_base_patch16_224", 224, 8),
        Workload("vit_small_patch16_224", 96, 15, epochs=3, train_images=15, test_images=6),
        Workload("vit_base_patch16_224", 224, 8, train_images=10, test_images=4),
        Workload("vit_tiny_patch16_224", 224, 20, epochs=5, train_images=2, test_images=1),
    ),
    "gpu": Sizes(
        Workload("vit_base_patch16_224", 224, 64),
        Workload("vit_base_patch16_224", 224, 50, epochs=3, train_images=100, test_images=40),
        Workload("vit_base_patch16_224", 224, 50, train_images=250, test_images=100),
        Workload("vit_base_patch16_224", 224, 64, epochs=20, train_images=256, test_images=1),
    ),
    "tiny": Sizes(
        Workload("test_vit", 32, 2),
        Workload("test_vit", 32, 4, epochs=2, train_images=2, test_images=1),
        Workload("test_vit", 32, 4, train_images=2, test_images=1),
        Workload("test_vit", 32, 10, train_images=1, test_images=1),
        Workload("test_vit", 32, 10, train_images=1, test_images=1, width=16),
    ),
}


def write_images(folder: Path, workload: Workload) -> None:
    """Write class folders of 32 px images, the size of CIFAR's."""
    generator = np.random.default_rng(0)
    for label in range(TASKS * CLASSES_PER_TASK):
        colour = generator.integers(0, 256, 3)
        for split, count in (("train", workload.train_images), ("test", workload.test_images)):
            (target := folder / split / f"{label:02d}").mkdir(parents=True)
            for index in range(count):
                pixels = (colour + generator.normal(0, 40, (32, 32, 3))).clip(0, 255)
                Image.fromarray(pixels.astype(np.uint8)).save(target / f"{index}.png")
