"""Stanford Cars and FGVC-Aircraft, listed by torchvision."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from torchvision import datasets

from cl_lightning.core import internals
from cl_lightning.core.errors import MissingData, UserError, first_line
from cl_lightning.data.catalog import Catalog, Sample

AIRCRAFT_URL = (
    "https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/archives/fgvc-aircraft-2013b.tar.gz"
)
#: A split's class names, and each of its files with the index of its class.
Listed = tuple[list[str], Iterable[tuple[Any, int]]]


def read_cars(root: Path) -> Catalog:
    """List Stanford Cars (Krause et al., 2013). Images stay uncropped."""

    def load(split: str) -> Listed:
        dataset = datasets.StanfordCars(root, split)
        return dataset.classes, internals.labelled_files(dataset)

    advice = (
        "Its first home is gone; https://github.com/pytorch/vision/issues/7545 lists copies. "
        "Expected: stanford_cars/ with cars_train/, cars_test/, devkit/cars_train_annos.mat, "
        "devkit/cars_meta.mat and cars_test_annos_withlabels.mat."
    )
    return read_listed("Stanford Cars", root / "stanford_cars", load, ("train", "test"), advice)


def read_aircraft(root: Path) -> Catalog:
    """List the 100 variants of FGVC-Aircraft (Maji et al., 2013). `trainval` trains."""

    def load(split: str) -> Listed:
        dataset = datasets.FGVCAircraft(root, split, "variant")
        return dataset.classes, internals.labelled_files(dataset)

    advice = (
        f"Fetch {AIRCRAFT_URL} and unpack it in {root}. Expected: "
        "fgvc-aircraft-2013b/data/ with images/, variants.txt and images_variant_SPLIT.txt."
    )
    folder = root / "fgvc-aircraft-2013b"
    return read_listed("FGVC-Aircraft", folder, load, ("trainval", "test"), advice)


def read_listed(
    title: str, folder: Path, load: Callable[[str], Listed], splits: tuple[str, str], advice: str
) -> Catalog:
    """List the training and test splits of a torchvision data set that keeps image files."""
    if not folder.is_dir():
        raise MissingData(f"{title} is not in {folder}.\n{advice}")

    def samples(split: str) -> tuple[list[str], list[Sample]]:
        classes, files = load(split)
        return classes, [
            Sample(Path(file).relative_to(folder).as_posix(), Path(file), classes[label])
            for file, label in files
        ]

    try:
        (classes, train), (_, test) = map(samples, splits)
    except Exception as error:  # Missing and damaged lists show as nearly any type.
        raise UserError(
            f"{title} in {folder} is damaged or incomplete ({first_line(error)}).\n{advice}"
        ) from error
    return Catalog(classes, train, test)
