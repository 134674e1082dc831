"""5-datasets (Ebrahimi et al., 2020): five data sets of ten classes, in HiDe-Prompt's order."""

import logging
from pathlib import Path

from cl_lightning.core.errors import MissingData, UserError, listing
from cl_lightning.core.tracking import untracked
from cl_lightning.data.catalog import Catalog
from cl_lightning.data.images.checked import check_files
from cl_lightning.data.sources.folder import read_folder
from cl_lightning.data.sources.named.packed import (
    read_cifar10,
    read_fashion_mnist,
    read_mnist,
    read_svhn,
)

logger = logging.getLogger(__name__)

NOT_MNIST_URL = (
    "https://github.com/facebookresearch/Adversarial-Continual-Learning/raw/main/data/notMNIST.zip"
)


def read_five_datasets(root: Path) -> Catalog:
    """List 50 classes, named like "mnist/0 - zero". Five tasks give one data set each."""
    # First, because it is the one that users must fetch themselves.
    not_mnist = read_not_mnist(root)
    parts = {
        "svhn": read_svhn(root),
        "mnist": read_mnist(root),
        "cifar10": read_cifar10(root),
        "not_mnist": not_mnist,
        "fashion_mnist": read_fashion_mnist(root),
    }
    classes, train, test = [], [], []
    for name, part in parts.items():
        prefixed = part.renamed({label: f"{name}/{label}" for label in part.classes})
        classes += prefixed.classes
        train += prefixed.train
        test += prefixed.test or []
    return Catalog(classes, train, test)


def read_not_mnist(root: Path) -> Catalog:
    """List `notMNIST/{Train,Test}/LETTER/*.png`. As in the papers, broken files are left out."""
    folder = root / "notMNIST"
    catalog = read_folder(folder, "class") if folder.is_dir() else None
    if catalog is None or catalog.test is None or catalog.classes != list("ABCDEFGHIJ"):
        kind = UserError if catalog else MissingData
        raise kind(
            f"5-datasets needs the folders A to J in {folder}/Train and {folder}/Test.\n"
            f"Fetch {NOT_MNIST_URL} and unpack it in {root}."
        )
    keys = [sample.key for sample in (*catalog.train, *catalog.test)]
    files = [str(sample.image) for sample in (*catalog.train, *catalog.test)]
    broken = {keys[position] for position in check_files(files, root, untracked).faults}
    if broken:
        logger.info("notMNIST's broken files are left out: %s", listing(sorted(broken)))
    train = [sample for sample in catalog.train if sample.key not in broken]
    test = [sample for sample in catalog.test if sample.key not in broken]
    return Catalog(catalog.classes, train, test)
