"""Finds the folders that hold the splits of a data set, such as `train/` and `test/`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from cl_lightning.core.text import composed
from cl_lightning.data.sources.files import entries, is_image, subfolders
from cl_lightning.data.sources.split_names import Split, split_called, split_mentioned

#: What the one folder of a test split without labels is called.
_NO_CLASS = ("unknown", "unlabeled", "unlabelled", "images", "all")


def split_folders(folder: Path) -> dict[Path, Split]:
    """Find the folders that hold a split's classes, those with the plainest names first.

    One that holds only images is a class, such as CIFAR-100's "train". So is "steam_train", unless
    a name like it holds images out, and no class folder lies beside them.
    """
    children = subfolders(folder)
    children.sort(key=lambda child: (not split_called(child.name), len(child.name)))
    found: dict[Path, Split] = {}
    others = []
    for child in children:
        split = split_mentioned(child.name)
        if split:
            found[child] = split
        else:
            others.append(child)
    paired = "train" in found.values() and len(set(found.values())) > 1
    if not paired or has_loose_images(others):
        found = {child: split for child, split in found.items() if split_called(child.name)}
    return {_unwrapped(child, split): split for child, split in found.items() if subfolders(child)}


def folders_of(found: Mapping[Path, Split], splits: Iterable[Split]) -> list[Path]:
    """Return those of the split folders that hold these splits, in their order."""
    folders = []
    for wanted in splits:
        folders += [folder for folder, split in found.items() if split == wanted]
    return folders


def has_training_folder(folder: Path) -> bool:
    """Tell whether a folder holds `train/CLASS/`."""
    try:
        return "train" in split_folders(folder).values()
    except OSError:
        return False


def has_loose_images(folders: Iterable[Path]) -> bool:
    """Tell whether an image lies directly in any of these folders."""
    return any(any(map(is_image, entries(folder))) for folder in folders)


def labelled_folders(held_out: Sequence[Path], classes: Collection[str]) -> list[Path]:
    """Return the held-out folders that name classes. Failing those, any that seem meant to."""
    with_classes, with_other_names = [], []
    for folder in held_out:
        names = [composed(child.name) for child in subfolders(folder)]
        if any(name in classes for name in names):
            with_classes.append(folder)
        elif not all(name.lower() in _NO_CLASS or split_mentioned(name) for name in names):
            with_other_names.append(folder)
    return with_classes or with_other_names


def _unwrapped(folder: Path, split: Split) -> Path:
    """Step into `train/train/`, as an archive leaves it when it is unpacked under its own name."""
    first, *others = subfolders(folder)
    doubled = not others and split_mentioned(first.name) == split and subfolders(first)
    return first if doubled else folder
