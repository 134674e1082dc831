"""CIFAR-100 (Krizhevsky, 2009), through torchvision."""

from pathlib import Path

from filelock import FileLock
from torchvision.datasets import CIFAR100

from cl_lightning.core.errors import UserError, first_line
from cl_lightning.data.catalog import Catalog, Sample


def read_cifar100(root: Path) -> Catalog:
    """List the official split, downloading it into `root` if it is not there."""
    try:
        train = CIFAR100(root, train=True)
    except RuntimeError:  # torchvision's word for "missing, or a checksum is wrong"
        train = _download(root)
    test = CIFAR100(root, train=False)
    return Catalog(train.classes, _samples(train, "train"), _samples(test, "test"))


def _download(root: Path) -> CIFAR100:
    try:
        root.mkdir(parents=True, exist_ok=True)
        # Whoever comes second waits here, and then finds the files in place.
        with FileLock(root / ".cifar100.lock"):
            return CIFAR100(root, train=True, download=True)
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"CIFAR-100 is not in {root} and could not be downloaded ({first_line(error)}).\n"
            f"Fetch {CIFAR100.url} and put it, packed or unpacked, in that folder."
        ) from error


def _samples(dataset: CIFAR100, split: str) -> list[Sample]:
    return [
        Sample(f"cifar100/{split}/{index}", pixels, dataset.classes[label])
        for index, (pixels, label) in enumerate(zip(dataset.data, dataset.targets, strict=True))
    ]
