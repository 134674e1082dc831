"""Small files in the layouts of data sets that cannot be downloaded in a test."""

from pathlib import Path

import numpy as np
import scipy.io
from PIL import Image

from cl_lightning.data.sources.lists import DOMAINNET_DOMAINS
from cl_lightning.data.sources.named.vtab import CLASSES


def write_image(path, shade=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (8, 8), shade).save(path)


def write_vtab(root, train=8):
    """All 19 data sets. As in the real ones, the images miss some classes."""
    for shade, (name, classes) in enumerate(CLASSES.items()):
        folder = root / "vtab-1k" / name
        for split, count in {"train800": train, "val200": 2, "test": 3}.items():
            files = [f"images/{split}/{index:06d}.jpg" for index in range(count)]
            for file in files:
                write_image(folder / file, 13 * shade)
            lines = [f"{file} {index % min(classes, 3)}\n" for index, file in enumerate(files)]
            (folder / f"{split}.txt").write_text("".join(lines))
    return root


def write_core50(root):
    for domain in range(1, 12):
        for label in range(1, 51):
            name = f"s{domain}/o{label}/C_{domain:02d}_{label:02d}_000.png"
            write_image(root / "core50_128x128" / name, 5 * label)
    return root


def write_domainnet(root):
    for domain in DOMAINNET_DOMAINS:
        for number, split in enumerate(("train", "test")):
            # The numbers, not the alphabet, order the classes.
            names = ["zebra", "The_Eiffel_Tower"]
            files = [f"{domain}/{x}/{domain}_001_{number:06d}.jpg" for x in names]
            for file in files:
                write_image(root / file)
            (root / f"{domain}_{split}.txt").write_text(f"{files[0]} 0\n{files[1]} 1\n")
    return root


def write_cars(root):
    folder = root / "stanford_cars"
    (folder / "devkit").mkdir(parents=True)
    names = np.array(["AM General Hummer SUV 2000", "Ram C/V Cargo Van"], dtype=object)
    scipy.io.savemat(folder / "devkit/cars_meta.mat", {"class_names": names})
    lists = {"train": "devkit/cars_train_annos.mat", "test": "cars_test_annos_withlabels.mat"}
    for split, file in lists.items():
        rows = [(1, 2, "00001.jpg"), (1, 1, "00002.jpg")]
        table = np.array(rows, dtype=[("bbox_x1", "O"), ("class", "O"), ("fname", "O")])
        scipy.io.savemat(folder / file, {"annotations": table})
        for *_, name in rows:
            write_image(folder / f"cars_{split}" / name)


def write_aircraft(root):
    folder = root / "fgvc-aircraft-2013b/data"
    for number in range(4):
        write_image(folder / f"images/000000{number}.jpg")
    (folder / "variants.txt").write_text("707-320\nCessna 172\n")
    (folder / "images_variant_trainval.txt").write_text("0000000 Cessna 172\n0000001 707-320\n")
    (folder / "images_variant_test.txt").write_text("0000002 Cessna 172\n0000003 707-320\n")


def write_class_folders(folder, held_out="test"):
    for split in ("train", held_out):
        for name in ("one", "two"):
            write_image(folder / split / name / "1.png")


def write_places365(root):
    """The layout of torchvision's `Places365`, with the small images."""
    folder = Path(root, "places365")
    train = ["/a/airfield/00000001.jpg", "/b/bakery/shop/00000001.jpg"]
    for label, file in enumerate(train):
        write_image(folder / f"data_256_standard{file}")
        write_image(folder / f"val_256/Places365_val_{label:08d}.jpg")
    (folder / "categories_places365.txt").write_text("/a/airfield 0\n/b/bakery/shop 1\n")
    (folder / "places365_train_standard.txt").write_text(f"{train[0]} 0\n{train[1]} 1\n")
    val = "Places365_val_00000000.jpg 1\nPlaces365_val_00000001.jpg 0\n"
    (folder / "places365_val.txt").write_text(val)
