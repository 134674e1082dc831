"""Class folders and domain folders, as people keep them."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cl_lightning.core.errors import MissingData, UserError, listing
from cl_lightning.core.task import Scenario
from cl_lightning.core.text import composed
from cl_lightning.core.tracking import Track, untracked
from cl_lightning.data.catalog import HELD_OUT, Catalog, Sample
from cl_lightning.data.sources.files import entries, is_image, subfolders, walk

logger = logging.getLogger(__name__)

_LAYOUTS = "ROOT/train/CLASS/image.jpg with ROOT/test/CLASS/image.jpg, or ROOT/CLASS/image.jpg"


def read_folder(root: Path, scenario: Scenario, track: Track = untracked) -> Catalog:
    """List `[DOMAIN/][SPLIT/]CLASS/**/IMAGE`. Classes and domains come in alphabetical order."""
    with _reading(root, track) as reader:
        domains = _domains(root, scenario)
        splits = [reader.splits(domain) for domain in domains]
    unsplit = [name for name, (_, test) in zip(domains, splits, strict=True) if test is None]
    if 0 < len(unsplit) < len(domains):
        raise UserError(f"Some domains in {root} have test folders, but not: {listing(unsplit)}.")
    return Catalog(
        classes=[reader.spellings[name] for name in sorted(reader.spellings)],
        train=[sample for train, _ in splits for sample in train],
        test=None if unsplit else [sample for _, test in splits for sample in test or ()],
    )


def read_test_folder(root: Path, is_class: Callable[[str], bool], track: Track) -> list[Sample]:
    """List images to test on: the held-out folders if there are any, and else all."""
    with _reading(root, track) as reader:
        children = subfolders(root)
        flat = _test_images(root) != root or any(is_class(x.name) for x in children)
        if flat or not children or _has_loose_images(children):
            return reader.classes(_test_images(root), None)
        return [y for x in children for y in reader.classes(_test_images(x), x.name)]


def has_training_folder(folder: Path) -> bool:
    """Tell whether a folder holds `train/CLASS/`."""
    try:
        return bool(_split_folders(folder, "train"))
    except OSError:
        return False


class _Reader:
    """Lists the classes below one root."""

    def __init__(self, root: Path, track: Track) -> None:
        self.root, self.track = root, track
        #: Accents may be composed in one folder and not in another; the first spelling names both.
        self.spellings: dict[str, str] = {}

    def splits(self, domain: str | None) -> tuple[list[Sample], list[Sample] | None]:
        folder = self.root / domain if domain else self.root
        training, held_out = _split_folders(folder, "train"), _split_folders(folder, *HELD_OUT)
        if held_out and not training:
            raise UserError(
                f"{folder} has '{held_out[0].name}' but no 'train'. Expected: {_LAYOUTS}."
            )
        train = self.classes(training[0] if training else folder, domain)
        if not held_out:
            return train, None
        if held_out[1:]:
            logger.info("Evaluating on %s; %s is not read.", held_out[0], listing(held_out[1:]))
        test = self.classes(held_out[0], domain)
        if untrained := {x.class_name for x in test} - {x.class_name for x in train}:
            raise UserError(
                f"These classes are in {held_out[0]} but not in {training[0]}: "
                f"{listing(sorted(untrained))}."
            )
        return train, test

    def classes(self, folder: Path, domain: str | None) -> list[Sample]:
        if not (children := subfolders(folder)):
            raise UserError(f"{folder} holds no class folders. Expected: {_LAYOUTS}.")
        samples: list[Sample] = []
        root, empty = str(self.root), []
        for child in self.track(children, f"listing {folder.name}", len(children)):
            name = self.spellings.setdefault(composed(child.name), child.name)
            within, start = child.relative_to(self.root).as_posix(), len(str(child))
            paths = (within + file[start:].replace(os.sep, "/") for file in walk(child))
            found = [Sample(composed(path), path, name, domain, root) for path in paths]
            samples += found
            if not found:
                empty.append(child.name)
        if empty:
            raise UserError(f"These class folders in {folder} hold no images: {listing(empty)}.")
        if loose := sorted(x.name for x in entries(folder) if is_image(x)):
            logger.warning(
                "Images in %s that lie in no class are left out: %s", folder, listing(loose)
            )
        return samples


@contextmanager
def _reading(root: Path, track: Track) -> Iterator[_Reader]:
    try:
        if not root.is_dir():
            raise MissingData(
                f"data.root leads to {root}, which is not a folder. Expected: {_LAYOUTS}."
            )
        yield _Reader(root, track)
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _domains(root: Path, scenario: Scenario) -> list[str | None]:
    """Return the names of the domain folders, or `[None]` if `root` holds the classes itself."""
    children = subfolders(root)
    if _split_folders(root, "train"):
        nested = False
    elif any(_split_folders(child, "train") for child in children):
        nested = True
        if scenario == "class":
            raise UserError(
                f"{root} holds domains ({listing(x.name for x in children)}). Set data.scenario "
                "to 'domain' or 'task', or give one of them as data.root."
            )
    else:
        # ROOT/A/B/image may also be classes with sub-folders, as a class stream reads it.
        nested = scenario != "class" and bool(children) and not _has_loose_images(children)
    return [child.name for child in children] if nested else [None]


def _has_loose_images(folders: list[Path]) -> bool:
    return any(is_image(x) for folder in folders for x in entries(folder))


def _test_images(folder: Path) -> Path:
    return next(iter(_split_folders(folder, *HELD_OUT, "train")), folder)


def _split_folders(folder: Path, *names: str) -> list[Path]:
    """Find splits' folders. One that holds only images is a class, such as CIFAR-100's "train"."""
    children = subfolders(folder)
    return [x for name in names for x in children if x.name.lower() == name and subfolders(x)]
