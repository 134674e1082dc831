"""Data sets that come as text files with a path and a class number on each line."""

import re
from dataclasses import replace
from pathlib import Path

from cl_lightning.core.errors import MissingData, UserError, listing
from cl_lightning.core.text import decode
from cl_lightning.data.catalog import Catalog, Sample, class_names_in, renamed
from cl_lightning.data.sources.files import folder_in

DOMAINNET_URL = "https://ai.bu.edu/M3SDA/"
DOMAINNET_DOMAINS = ("clipart", "infograph", "painting", "quickdraw", "real", "sketch")


def read_list(path: Path, images: Path) -> list[Sample]:
    """Read lines of the form "images/cat/1.jpg 7". The class's name is its number."""
    try:
        text = decode(path.read_bytes()).text
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    samples = []
    for number, line in enumerate(text.splitlines(), start=1):
        if not line.strip():
            continue
        words = line.strip().rsplit(maxsplit=1)
        if len(words) != 2 or not re.fullmatch(r"[0-9]{1,9}", words[1]):
            raise UserError(
                f"{path}, line {number}: expected a path and a class number, not {line[:80]!r}."
            )
        file = words[0].replace("\\", "/")
        samples.append(Sample(file, images / file, str(int(words[1]))))
    if not samples:
        raise UserError(f"{path} lists no images.")
    return samples


def read_pair(train_list: Path, test_list: Path, images: Path) -> tuple[list[Sample], list[Sample]]:
    """Read a training list and a test list, which must not share an image."""
    train, test = read_list(train_list, images), read_list(test_list, images)
    both = {sample.key for sample in train} & {sample.key for sample in test}
    if both:
        raise UserError(f"{train_list} and {test_list.name} both list: {listing(sorted(both))}.")
    return train, test


def read_lists(root: Path) -> Catalog:
    """List `train.txt` and `test.txt`, whose paths start at `root`."""
    if not (root / "train.txt").is_file():
        raise MissingData(
            f"{root} has no train.txt. Expected there: train.txt and test.txt, with lines such as "
            "'cat/1.jpg 7', and the images that they name."
        )
    train, test = read_pair(root / "train.txt", root / "test.txt", root)
    return Catalog(_trained_classes(train, test, root), train, test)


def read_domainnet(root: Path) -> Catalog:
    """List DomainNet (Peng et al., 2019), where `root` is the folder `domainnet` or its parent."""
    folder = folder_in(root, "domainnet")
    absent = [name for name in DOMAINNET_DOMAINS if not (folder / f"{name}_train.txt").is_file()]
    if absent:
        raise MissingData(
            f"DomainNet's {listing(absent)} is not in {folder}.\nFetch the cleaned version from "
            f"{DOMAINNET_URL}. Expected: DOMAIN/CLASS/image.jpg, DOMAIN_train.txt and "
            "DOMAIN_test.txt."
        )
    train: list[Sample] = []
    test: list[Sample] = []
    for domain in DOMAINNET_DOMAINS:
        domain_train, domain_test = read_pair(
            folder / f"{domain}_train.txt", folder / f"{domain}_test.txt", folder
        )
        train += [replace(sample, domain=domain) for sample in domain_train]
        test += [replace(sample, domain=domain) for sample in domain_test]
    # The lists number the classes, and the folders name them.
    names = {sample.class_name: Path(sample.key).parent.name for sample in train}
    classes = [names[number] for number in _trained_classes(train, test, folder)]
    return Catalog(classes, renamed(train, names), renamed(test, names))


def _trained_classes(train: list[Sample], test: list[Sample], folder: Path) -> list[str]:
    classes = class_names_in(train)
    untrained = class_names_in(test) - classes
    if untrained:
        raise UserError(
            f"The lists in {folder} test classes that they do not train: "
            f"{listing(sorted(untrained, key=int))}."
        )
    return sorted(classes, key=int)
