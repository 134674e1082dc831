"""ImageNet-R (Hendrycks et al., 2021), with the split of EvoPrompt's code."""

from pathlib import Path

import torch

from cl_lightning.core.errors import MissingData, UserError
from cl_lightning.data.catalog import Catalog, Sample
from cl_lightning.data.sources.files import folder_in, image_files

URL = "https://people.eecs.berkeley.edu/~hendrycks/imagenet-r.tar"
IMAGES, TRAINING_IMAGES, CLASSES = 30_000, 24_000, 200


def read_imagenet_r(root: Path) -> Catalog:
    """List `imagenet-r/WORDNET_ID/*.jpg`, where `root` is that folder or its parent."""
    folder = folder_in(root, "imagenet-r")
    names = sorted(
        (class_folder.name, file.name)
        for class_folder in folder.glob("n" + "[0-9]" * 8)
        for file in image_files(class_folder)
    )
    classes = sorted({class_name for class_name, _ in names})
    if (len(names), len(classes)) != (IMAGES, CLASSES):
        kind = UserError if names else MissingData
        raise kind(
            f"ImageNet-R's split needs {IMAGES:,} images in {CLASSES} folders such as "
            f"imagenet-r/n01443537/, but {folder} has {len(names):,} in {len(classes)}.\n"
            f"Fetch {URL} and unpack it in {root}. For a copy that has been split into train/ and "
            "test/ already, set data.source to 'folder'."
        )
    samples = [Sample(f"{label}/{file}", folder / label / file, label) for label, file in names]
    order = torch.randperm(IMAGES, generator=torch.Generator().manual_seed(42)).tolist()
    train, test = sorted(order[:TRAINING_IMAGES]), sorted(order[TRAINING_IMAGES:])
    return Catalog(classes, [samples[i] for i in train], [samples[i] for i in test])
