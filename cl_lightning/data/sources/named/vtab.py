"""The 19 data sets of VTAB (Zhai et al., 2019), in the layout of the `vtab-1k` archive."""

from pathlib import Path
from typing import Literal

from cl_lightning.core.errors import MissingData, UserError, did_you_mean, listing
from cl_lightning.data.catalog import Catalog, class_names_in
from cl_lightning.data.sources.lists import read_pair

VTABSplit = Literal["val200", "test"]

URL = "https://github.com/luogen1996/RepAdapter"

#: 800 images miss some classes, so the numbers cannot come from the lists.
CLASSES = {
    "caltech101": 102,
    "cifar": 100,
    "dtd": 47,
    "oxford_flowers102": 102,
    "oxford_iiit_pet": 37,
    "sun397": 397,
    "svhn": 10,
    "diabetic_retinopathy": 5,
    "eurosat": 10,
    "patch_camelyon": 2,
    "resisc45": 45,
    "clevr_count": 8,
    "clevr_dist": 6,
    "dmlab": 6,
    "dsprites_loc": 16,
    "dsprites_ori": 16,
    "kitti": 4,
    "smallnorb_azi": 18,
    "smallnorb_ele": 9,
}


def read_vtab(folder: Path, split: VTABSplit) -> Catalog:
    """List one data set, given as `vtab-1k/NAME`, or as NAME beside `vtab-1k`."""
    name = folder.name
    if name not in CLASSES:
        hint = did_you_mean(name, CLASSES) or f" There are: {listing(CLASSES, len(CLASSES))}."
        raise UserError(f"'{name}' is not the folder of a VTAB data set.{hint}")
    nested = folder.parent / "vtab-1k" / name
    if nested.is_dir():
        folder = nested
    if not (folder / "train800.txt").is_file():
        raise MissingData(
            f"VTAB's {name} is not in {folder.parent}.\nFetch vtab-1k.zip, which the README of "
            f"{URL} links, and unpack it there. Expected: vtab-1k/{name}/ with train800.txt, "
            "val200.txt, test.txt and images/."
        )
    train, test = read_pair(folder / "train800.txt", folder / f"{split}.txt", folder)
    classes = [str(label) for label in range(CLASSES[name])]
    unknown = class_names_in(train + test) - set(classes)
    if unknown:
        raise UserError(
            f"{name} has the classes 0 to {classes[-1]}, but the lists in {folder} also name "
            f"{listing(sorted(unknown, key=int))}."
        )
    return Catalog(classes, train, test)
