"""Named data sets that come as class folders."""

from pathlib import Path

from torchvision import datasets

from cl_lightning.core.errors import MissingData, UserError
from cl_lightning.data.catalog import Catalog, Sample
from cl_lightning.data.sources.files import image_files
from cl_lightning.data.sources.folder import read_folder
from cl_lightning.data.sources.named.fine_grained import Listed, read_listed
from cl_lightning.data.sources.split_folders import has_training_folder

PIGGYBACK_URL = "https://github.com/arunmallya/piggyback"


def read_piggybacks(name: str, root: Path) -> Catalog:
    """List Piggyback's "wikiart" (Saleh and Elgammal, 2015) or "sketches" (Eitz et al., 2012)."""
    folder = _named(name, root)
    if not has_training_folder(folder):
        raise MissingData(
            f"{name} is not in {root}.\nFetch the data archive that the README of {PIGGYBACK_URL} "
            f"links, and unpack it there. Expected: {name}/train/CLASS/ and {name}/test/CLASS/."
        )
    return read_folder(folder, "class")


def read_places365(root: Path) -> Catalog:
    """List Places365-Standard (Zhou et al., 2017), as class folders or in torchvision's layout."""
    folder = _named("places365", root)
    if has_training_folder(folder):
        return read_folder(folder, "class")
    advice = (
        "Fetch it from http://places2.csail.mit.edu/download.html. Expected in places365/: "
        "train/CLASS/ with val/CLASS/, or what torchvision's Places365 downloads there."
    )
    if not (folder / "categories_places365.txt").is_file():
        raise MissingData(f"Places365 is not in {root}.\n{advice}")

    def load(split: str) -> Listed:
        dataset = datasets.Places365(folder, split, small=(folder / "val_256").is_dir())
        return [name.split("/", 2)[2] for name in dataset.classes], dataset.imgs

    return read_listed("Places365", folder, load, ("train-standard", "val"), advice)


def read_imagenet(root: Path) -> Catalog:
    """List `val/WORDNET_ID/` of ImageNet-1k (Russakovsky et al., 2015). Nothing trains on it."""
    folder = _named("imagenet", root) / "val"
    advice = "Expected: imagenet/val/WORDNET_ID/*.JPEG, from https://image-net.org."
    if not folder.is_dir():
        raise MissingData(f"ImageNet's validation images are not in {root}.\n{advice}")
    classes = sorted(child.name for child in folder.glob("n" + "[0-9]" * 8))
    test = []
    for name in classes:
        test += [Sample(f"{name}/{file.name}", file, name) for file in image_files(folder / name)]
    if not test:
        raise UserError(f"{folder} has no images in class folders.\n{advice}")
    return Catalog(classes, [], test, pretrained=True)


def _named(name: str, root: Path) -> Path:
    """Return a data set's folder, where `root` is that folder or its parent."""
    return root if root.name.lower() == name and not (root / name).is_dir() else root / name
