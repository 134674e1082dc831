"""Cuts pacs-small from your copy of PACS, unless the data folder holds it already."""

import argparse
import hashlib
from pathlib import Path

from PIL import Image

DOMAINS = ("art_painting", "cartoon", "photo", "sketch")
CLASSES = ("dog", "elephant", "giraffe", "guitar", "horse", "house", "person")
#: The images of each domain and class in pacs-small.
TRAIN_IMAGES, TEST_IMAGES = 40, 20
SIDE, JPEG_QUALITY = 112, 88


def first_images(folder: Path) -> list[Path]:
    """Return a class's first images, by their names' SHA-256."""
    wanted = TRAIN_IMAGES + TEST_IMAGES
    files = [
        file
        for file in folder.glob("*")
        if file.suffix in (".jpg", ".png") and not file.name.startswith(".")
    ]
    if len(files) < wanted:
        raise SystemExit(
            f"{folder} has {len(files)} images, and {wanted} are needed. "
            f"Give the folder of PACS that holds {', '.join(DOMAINS)}."
        )
    files.sort(key=lambda file: hashlib.sha256(file.name.encode()).digest())
    return files[:wanted]


def cut_pacs(pacs: Path, target: Path) -> None:
    """Write each class's first images for training, and the next ones for testing."""
    chosen = {}
    for domain in DOMAINS:
        for class_name in CLASSES:
            chosen[domain, class_name] = first_images(pacs / domain / class_name)
    unfinished = target.with_name(f"{target.name}.partial")
    for (domain, class_name), files in chosen.items():
        for position, file in enumerate(files):
            split = "train" if position < TRAIN_IMAGES else "test"
            folder = unfinished / domain / split / class_name
            folder.mkdir(parents=True, exist_ok=True)
            with Image.open(file) as image:
                small = image.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC)
            small.save(folder / f"{file.stem}.jpg", quality=JPEG_QUALITY)
    unfinished.rename(target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pacs", type=Path, help="Holds a folder for each domain of PACS.")
    parser.add_argument("data", type=Path, help="Holds the data sets.")
    arguments = parser.parse_args()
    pacs_small = arguments.data.expanduser() / "pacs-small"
    if not pacs_small.exists():
        cut_pacs(arguments.pacs.expanduser(), pacs_small)
