"""Class folders and domain folders, as people keep them."""

import logging
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from cl_lightning.core.errors import MissingData, UserError, listing
from cl_lightning.core.task import Scenario
from cl_lightning.data.catalog import Catalog, Sample

logger = logging.getLogger(__name__)

#: The first line is read. The second is listed too, so that those files are reported, not lost.
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm"),
    *(".heic", ".heif", ".avif", ".jxl", ".jp2"),
}
_HELD_OUT = ("test", "val", "valid", "validation")
_LAYOUTS = "ROOT/train/CLASS/image.jpg with ROOT/test/CLASS/image.jpg, or ROOT/CLASS/image.jpg"


def read_folder(root: Path, scenario: Scenario) -> Catalog:
    """List `[DOMAIN/][SPLIT/]CLASS/**/IMAGE`. Classes and domains come in alphabetical order."""
    if not root.is_dir():
        raise MissingData(
            f"data.root leads to {root}, which is not a folder. Expected: {_LAYOUTS}."
        )
    try:
        domains = _domains(root, scenario)
        # Accents may be composed in one folder and not in another; the first spelling names both.
        spellings: dict[str, str] = {}
        splits = [_read_domain(root, domain, spellings) for domain in domains]
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
    unsplit = [name for name, (_, test) in zip(domains, splits, strict=True) if test is None]
    if 0 < len(unsplit) < len(domains):
        raise UserError(f"Some domains in {root} have test folders, but not: {listing(unsplit)}.")
    return Catalog(
        classes=[spellings[name] for name in sorted(spellings)],
        train=[sample for train, _ in splits for sample in train],
        test=None if unsplit else [sample for _, test in splits for sample in test or ()],
    )


def has_training_folder(folder: Path) -> bool:
    """Tell whether a folder holds `train/CLASS/`."""
    try:
        return _split_folder(folder, "train") is not None
    except OSError:
        return False


def _domains(root: Path, scenario: Scenario) -> list[str | None]:
    """Return the names of the domain folders, or `[None]` if `root` holds the classes itself."""
    children = _folders(root)
    if _split_folder(root, "train"):
        nested = False
    elif any(_split_folder(child, "train") for child in children):
        nested = True
        if scenario == "class":
            raise UserError(
                f"{root} holds domains ({listing(x.name for x in children)}). Set data.scenario "
                "to 'domain' or 'task', or give one of them as data.root."
            )
    else:
        # ROOT/A/B/image may also be classes with sub-folders, as a class stream reads it.
        loose_images = any(_is_image(x) for child in children for x in _entries(child))
        nested = scenario != "class" and bool(children) and not loose_images
    return [child.name for child in children] if nested else [None]


def _read_domain(
    root: Path, domain: str | None, spellings: dict[str, str]
) -> tuple[list[Sample], list[Sample] | None]:
    folder = root / domain if domain else root
    train_folder = _split_folder(folder, "train")
    held_out = [found for name in _HELD_OUT if (found := _split_folder(folder, name))]
    if held_out and not train_folder:
        raise UserError(f"{folder} has '{held_out[0].name}' but no 'train'. Expected: {_LAYOUTS}.")
    train = _read_classes(root, train_folder or folder, domain, spellings)
    if not held_out:
        return train, None
    if held_out[1:]:
        logger.info("Evaluating on %s; %s is not read.", held_out[0], listing(held_out[1:]))
    test = _read_classes(root, held_out[0], domain, spellings)
    if untrained := {x.class_name for x in test} - {x.class_name for x in train}:
        raise UserError(
            f"These classes are in {held_out[0]} but not in {train_folder}: "
            f"{listing(sorted(untrained))}."
        )
    return train, test


def _read_classes(
    root: Path, folder: Path, domain: str | None, spellings: dict[str, str]
) -> list[Sample]:
    classes = {child: list(image_files(child)) for child in _folders(folder)}
    if not classes:
        raise UserError(f"{folder} holds no class folders. Expected: {_LAYOUTS}.")
    if empty := [child.name for child, files in classes.items() if not files]:
        raise UserError(f"These class folders in {folder} hold no images: {listing(empty)}.")
    if loose := [x.name for x in _entries(folder) if _is_image(x)]:
        logger.warning("Images in %s that lie in no class are left out: %s", folder, listing(loose))
    samples = []
    for child, files in classes.items():
        name = spellings.setdefault(_composed(child.name), child.name)
        samples += [
            Sample(_composed(x.relative_to(root).as_posix()), x, name, domain) for x in files
        ]
    return samples


def image_files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the images below a folder in a fixed order, following links but not their loops."""
    if (real := folder.resolve()) in above:
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from image_files(Path(entry), above | {real})
        elif _is_image(entry):
            yield Path(entry)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        kept = [x for x in entries if not x.name.startswith((".", "__MACOSX", "__pycache__"))]
    return sorted(kept, key=lambda entry: _composed(entry.name))


def _folders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in _entries(folder) if entry.is_dir()]


def _split_folder(folder: Path, name: str) -> Path | None:
    """Find a split's folder. One that holds only images is a class, such as CIFAR-100's "train"."""
    return next((x for x in _folders(folder) if x.name.lower() == name and _folders(x)), None)


def _is_image(entry: os.DirEntry[str]) -> bool:
    return Path(entry.name).suffix.lower() in IMAGE_SUFFIXES and not entry.is_dir()


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)
