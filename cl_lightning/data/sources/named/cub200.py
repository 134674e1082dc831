"""CUB-200-2011 (Wah et al., 2011), with its official split."""

from pathlib import Path

from cl_lightning.core.errors import MissingData, UserError, first_line, listing
from cl_lightning.core.text import decode
from cl_lightning.data.catalog import Catalog, Sample
from cl_lightning.data.sources.files import folder_in

URL = "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz"


def read_cub200(root: Path) -> Catalog:
    """List `CUB_200_2011`, where `root` is that folder or its parent. Images stay uncropped."""
    folder = folder_in(root, "CUB_200_2011")
    try:
        classes, files, labels, in_train = (
            _by_id(folder / f"{name}.txt")
            for name in ("classes", "images", "image_class_labels", "train_test_split")
        )
    except (OSError, ValueError) as error:
        kind = UserError if (folder / "images.txt").exists() else MissingData
        raise kind(
            f"CUB-200-2011 is damaged or not in {root} ({first_line(error)}).\n"
            f"Fetch {URL} and unpack it there."
        ) from error
    faulty = []
    for image in files:
        if labels.get(image) not in classes or in_train.get(image) not in ("0", "1"):
            faulty.append(image)
    faulty += sorted((labels.keys() | in_train.keys()) - files.keys())
    if faulty:
        raise UserError(f"The lists in {folder} disagree about the image ids {listing(faulty)}.")
    splits: dict[str, list[Sample]] = {"0": [], "1": []}
    for image, file in files.items():
        splits[in_train[image]].append(
            Sample(file, folder / "images" / file, classes[labels[image]])
        )
    return Catalog(list(classes.values()), train=splits["1"], test=splits["0"])


def _by_id(path: Path) -> dict[str, str]:
    """Read lines of the form "ID VALUE"."""
    lines = decode(path.read_bytes()).text.splitlines()
    return dict(line.strip().split(maxsplit=1) for line in lines if line.strip())
