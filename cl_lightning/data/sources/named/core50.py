"""CORe50 (Lomonaco and Maltoni, 2017): eight domains that train, and three that only test."""

from itertools import product
from pathlib import Path

from cl_lightning.core.errors import MissingData, listing
from cl_lightning.data.catalog import Catalog, Sample
from cl_lightning.data.sources.files import folder_in, image_files

URL = "https://vlomonaco.github.io/core50/"
TEST_DOMAINS = ("s3", "s7", "s10")

_CATEGORIES = (
    "plug adapter", "mobile phone", "scissor", "light bulb", "can",
    "glass", "ball", "marker", "cup", "remote control",
)  # fmt: skip


def read_core50(root: Path) -> Catalog:
    """List `core50_128x128/s1…s11/o1…o50/`, where `root` is that folder or its parent."""
    folder = folder_in(root, "core50_128x128")
    classes = [f"{category} {number}" for category, number in product(_CATEGORIES, range(1, 6))]
    train: list[Sample] = []
    test: list[Sample] = []
    absent = []
    for domain in (f"s{number}" for number in range(1, 12)):
        for number, name in enumerate(classes, start=1):
            part = f"{domain}/o{number}"
            files = list(image_files(folder / part)) if (folder / part).is_dir() else []
            if not files:
                absent.append(part)
            samples = test if domain in TEST_DOMAINS else train
            samples += [Sample(f"{part}/{file.name}", file, name, domain) for file in files]
    if absent:
        raise MissingData(
            f"CORe50 is not whole in {folder}: there are no images in {listing(absent, 3)}.\nFetch "
            f"core50_128x128.zip from {URL} and unpack it in {root}. Expected: "
            "core50_128x128/s1…s11/o1…o50/*.png."
        )
    return Catalog(classes, train, test)
