"""Cuts cifar100-small from the official CIFAR-100, unless the data folder holds it already."""

import argparse
import hashlib
import pickle
from collections import defaultdict
from pathlib import Path

from PIL import Image

from cl_lightning.data.sources.named.packed import read_cifar100

#: The images of each class in cifar100-small.
KEPT = {"train": 50, "test": 20}


def cut_cifar(root: Path, target: Path) -> None:
    """Keep each class's first images, by their names' SHA-256."""
    catalog = read_cifar100(root)  # This downloads the files, and checks them before they are read.
    unfinished = target.with_name(f"{target.name}.partial")
    for split, samples in (("train", catalog.train), ("test", catalog.test)):
        batch = pickle.loads((root / "cifar-100-python" / split).read_bytes(), encoding="latin1")
        classes = defaultdict(list)
        for name, sample in zip(batch["filenames"], samples or (), strict=True):
            classes[sample.class_name].append((name, sample.image))
        for class_name, images in classes.items():
            (folder := unfinished / split / class_name).mkdir(parents=True, exist_ok=True)
            images.sort(key=lambda image: hashlib.sha256(image[0].encode()).digest())
            for name, pixels in images[: KEPT[split]]:
                Image.fromarray(pixels).save(folder / name)
    unfinished.rename(target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="Holds the data sets.")
    data = parser.parse_args().data.expanduser()
    if not (data / "cifar100-small").exists():
        cut_cifar(data, data / "cifar100-small")
