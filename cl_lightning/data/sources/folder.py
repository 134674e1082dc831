"""Class folders and domain folders, as people keep them."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cl_lightning.core.errors import MissingData, UserError, did_you_mean, listing
from cl_lightning.core.task import Scenario
from cl_lightning.core.text import composed
from cl_lightning.core.tracking import Track, untracked
from cl_lightning.data.catalog import Catalog, Sample
from cl_lightning.data.sources import layout_checks
from cl_lightning.data.sources.files import entries, is_image, subfolders, walk
from cl_lightning.data.sources.split_names import HELD_OUT, Split, split_called, split_mentioned

logger = logging.getLogger(__name__)

_LAYOUTS = "ROOT/train/CLASS/image.jpg with ROOT/test/CLASS/image.jpg, or ROOT/CLASS/image.jpg"
#: What the one folder of a test split without labels is called.
_NO_CLASS = ("unknown", "unlabeled", "unlabelled", "images", "all")
_PREVIEWS = ("thumbs", "thumbnails")


def read_folder(root: Path, scenario: Scenario, track: Track = untracked) -> Catalog:
    """List `[DOMAIN/][SPLIT/]CLASS/**/IMAGE`. Classes and domains come in alphabetical order."""
    with _reading(root, track) as reader:
        domains = _domains(root, scenario)
        splits = [reader.splits(domain) for domain in domains]
    unsplit = [name for name, (_, test) in zip(domains, splits, strict=True) if test is None]
    if 0 < len(unsplit) < len(domains):
        raise UserError(f"Some domains in {root} have test folders, but not: {listing(unsplit)}.")
    train = [sample for own, _ in splits for sample in own]
    return Catalog(
        classes=sorted({x.class_name for x in train}, key=composed),
        train=train,
        test=None if unsplit else [sample for _, test in splits for sample in test or ()],
    )


def read_test_folder(root: Path, is_class: Callable[[str], bool], track: Track) -> list[Sample]:
    """List images to test on: the held-out folders if there are any, and else all."""

    def images_of(folder: Path) -> Path:
        found = _split_folders(folder)
        ranked = [x for split in (*HELD_OUT, "train") for x in found if found[x] == split]
        labelled = [x for x in ranked if any(is_class(y.name) for y in subfolders(x))]
        return next(iter(labelled or ranked), folder)

    with _reading(root, track) as reader:
        children = subfolders(root)
        flat = images_of(root) != root or any(is_class(x.name) for x in children)
        if flat or not children or _has_loose_images(children):
            samples = reader.classes(images_of(root), None, may_be_empty=True)
        else:
            samples = [y for x in children for y in reader.classes(images_of(x), x.name, True)]
    if not samples:
        raise UserError(f"The class folders in {root} hold no images.")
    return samples


def has_training_folder(folder: Path) -> bool:
    """Tell whether a folder holds `train/CLASS/`."""
    try:
        return "train" in _split_folders(folder).values()
    except OSError:
        return False


class _Reader:
    """Lists the classes below one root."""

    def __init__(self, root: Path, track: Track) -> None:
        self.root, self.track = root, track
        #: Accents may be composed in one folder and not in another; the first spelling names both.
        self.spellings: dict[str, str] = {}
        #: The files of class folders that are not read.
        self.left_out: list[str] = []

    def splits(self, domain: str | None) -> tuple[list[Sample], list[Sample] | None]:
        folder = self.root / domain if domain else self.root
        if not (found := _split_folders(folder)):
            layout_checks.refuse_splits_as_classes(folder)
            return _split_within_classes(self.classes(folder, domain), folder, domain)
        if not (training := next((x for x in found if found[x] == "train"), None)):
            name = next(iter(found)).relative_to(folder)
            raise UserError(f"{folder} has '{name}' but no 'train'. Expected: {_LAYOUTS}.")
        train, test, read = self.classes(training, domain), None, [training]
        names = {composed(x.class_name) for x in train}
        for held_out in _labelled([x for y in HELD_OUT for x in found if found[x] == y], names):
            if test := self.classes(held_out, domain, may_be_empty=True):
                read.append(held_out)
                break
        if untrained := sorted(
            {x.class_name for x in test or () if composed(x.class_name) not in names}
        ):
            raise UserError(
                f"These classes are in {read[-1]} but not in {training}: {listing(untrained)}."
                + did_you_mean(untrained[0], names)
            )
        unread = [x for x in subfolders(folder) if not any(y.is_relative_to(x) for y in read)]
        if with_images := [x.name for x in unread if next(walk(x), None)]:
            used = listing(x.relative_to(folder) for x in read)
            logger.warning(
                "In %s, these are read: %s. These are not: %s.", folder, used, listing(with_images)
            )
        return train, test or None

    def classes(self, folder: Path, domain: str | None, may_be_empty: bool = False) -> list[Sample]:
        if not (children := subfolders(folder)):
            hint = layout_checks.manifest_hint(folder)
            raise UserError(f"{folder} holds no class folders. Expected: {_LAYOUTS}.{hint}")
        found = {
            child: self._images(child, domain)
            for child in self.track(children, f"listing {folder.name}", len(children))
        }
        for child in [x for x in children if x.name.lower() in _PREVIEWS]:
            # It may be a class, such as a hand sign. Then its files have names of their own.
            others = {_stem(y) for x in children if x != child for y in found.get(x, ())}
            if all(_stem(x) in others for x in found[child]):
                self.left_out += [str(x.image) for x in found.pop(child)]
        if not may_be_empty and (empty := [x.name for x in found if not found[x]]):
            raise UserError(f"These class folders in {folder} hold no images: {listing(empty)}.")
        if loose := sorted(x.name for x in entries(folder) if is_image(x)):
            logger.warning(
                "Images in %s that lie in no class are left out: %s", folder, listing(loose)
            )
        return [sample for samples in found.values() for sample in samples]

    def _images(self, folder: Path, domain: str | None) -> list[Sample]:
        name = self.spellings.setdefault(composed(folder.name), folder.name)
        within, start = folder.relative_to(self.root).as_posix(), len(str(folder))
        samples, root = [], str(self.root)
        for file in walk(folder, on_other=self.left_out.append):
            below = file[start:].replace(os.sep, "/")
            if any(f"/{x}/" in below.lower() for x in _PREVIEWS):
                self.left_out.append(file)
            else:
                samples.append(Sample(composed(path := within + below), path, name, domain, root))
        return samples


@contextmanager
def _reading(root: Path, track: Track) -> Iterator[_Reader]:
    try:
        if not root.is_dir():
            raise MissingData(
                f"data.root leads to {root}, which is not a folder. Expected: {_LAYOUTS}."
            )
        yield (reader := _Reader(root, track))
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
    if files := reader.left_out:
        logger.warning(
            "%d file(s) in class folders are left out, as they are thumbnails or no images that "
            "can be read: %s",
            len(files),
            listing((os.path.relpath(x, root) for x in files), limit=3),
        )


def _domains(root: Path, scenario: Scenario) -> list[str | None]:
    """Return the names of the domain folders, or `[None]` if `root` holds the classes itself."""
    children = subfolders(root)
    if has_training_folder(root):
        nested = False
    elif any(map(has_training_folder, children)):
        nested = True
        if scenario == "class":
            example = next(filter(has_training_folder, children))
            raise UserError(
                f"{root} holds domains ({listing(x.name for x in children)}). Set data.scenario "
                f"to 'domain' or 'task', or give one of them as data.root, such as {example}."
            )
    else:
        # ROOT/A/B/image may also be classes with sub-folders, as a class stream reads it.
        nested = scenario != "class" and bool(children) and not _has_loose_images(children)
    return [child.name for child in children] if nested else [None]


def _has_loose_images(folders: list[Path]) -> bool:
    return any(is_image(x) for folder in folders for x in entries(folder))


def _split_folders(folder: Path) -> dict[Path, Split]:
    """Find the folders that hold a split's classes, those with the plainest names first.

    One that holds only images is a class, such as CIFAR-100's "train". So is "steam_train", unless
    a name like it holds images out, and no class folder lies beside them.
    """
    children = sorted(subfolders(folder), key=lambda x: (not split_called(x.name), len(x.name)))
    found = {x: split for x in children if (split := split_mentioned(x.name))}
    paired = "train" in found.values() and len(set(found.values())) > 1
    if not paired or _has_loose_images([x for x in children if x not in found]):
        found = {x: split for x, split in found.items() if split_called(x.name)}
    return {_unwrapped(x, split): split for x, split in found.items() if subfolders(x)}


def _unwrapped(folder: Path, split: Split) -> Path:
    """Step into `train/train/`, as an archive leaves it when it is unpacked under its own name."""
    first, *others = subfolders(folder)
    doubled = not others and split_mentioned(first.name) == split and subfolders(first)
    return first if doubled else folder


def _labelled(held_out: list[Path], classes: set[str]) -> list[Path]:
    """Return the held-out folders that name classes. Failing those, any that seem meant to."""
    names = {x: [composed(y.name) for y in subfolders(x)] for x in held_out}
    return [x for x in held_out if classes.intersection(names[x])] or [
        x
        for x in held_out
        if not all(y.lower() in _NO_CLASS or split_mentioned(y) for y in names[x])
    ]


def _split_within_classes(
    samples: list[Sample], folder: Path, domain: str | None
) -> tuple[list[Sample], list[Sample] | None]:
    """Read `CLASS/SPLIT/`, if that is where all images lie."""
    depth = 2 if domain else 1
    inner = ["".join(x.key.split("/")[depth:-1][:1]) for x in samples]
    splits = {name: split_called(name) for name in set(inner)}
    if all(splits.values()) and "train" in splits.values():
        held_out = next((x for x in HELD_OUT if x in splits.values()), None)
        train, test = (
            [x for x, name in zip(samples, inner, strict=True) if splits[name] == split]
            for split in ("train", held_out)
        )
        if untrained := {x.class_name for x in test} - {x.class_name for x in train}:
            raise UserError(
                f"These classes in {folder} have no 'train': {listing(sorted(untrained))}."
            )
        return train, test or None
    layout_checks.warn_of_inner_classes(
        folder, {(x.class_name, y) for x, y in zip(samples, inner, strict=True)}
    )
    return samples, None


def _stem(sample: Sample) -> str:
    return sample.key.rpartition("/")[2].partition(".")[0]
