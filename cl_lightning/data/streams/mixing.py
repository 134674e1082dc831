"""Streams made of several data sets, with recurring tasks and borrowed images."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cl_lightning.core.errors import MissingData, UserError, did_you_mean, listing
from cl_lightning.core.seeding import derive_seed
from cl_lightning.data.catalog import Catalog, Sample
from cl_lightning.data.streams.cutting import TaskSamples
from cl_lightning.data.streams.dataset_spec import DatasetSpec
from cl_lightning.data.streams.splitting import Splitter

logger = logging.getLogger(__name__)


class DatasetTask(NamedTuple):
    """A data set, and its images as one task."""

    spec: DatasetSpec
    images: TaskSamples


def read_datasets(
    specs: Sequence[DatasetSpec],
    read: Callable[[DatasetSpec], tuple[Catalog, Path]],
    splitter: Splitter,
) -> list[DatasetTask]:
    """Read each data set as one task. Its keys and classes get its name in front."""
    shared_labels = splitter.settings.scenario == "domain"
    datasets = []
    for spec in specs:
        try:
            catalog, where = read(spec)
        except MissingData as error:
            if not spec.optional:
                raise MissingData(f"The data set '{spec.name}' is missing. {error}") from error
            logger.info("The optional data set '%s' is not there, so it is left out.", spec.name)
            continue
        if catalog.pretrained and splitter.settings.validation_fraction:
            logger.info("'%s' has no training images to validate on, so it is left out.", spec.name)
            continue
        split = splitter.split(splitter.deduplicated(_with_classes(catalog, spec)), where)
        label_space = spec.label_space or (None if shared_labels else spec.name)
        prefix = f"{label_space}/" if label_space else ""
        train = splitter.cap(split.train, spec.max_images_per_class)
        images = TaskSamples(
            domain=None,
            class_names=[prefix + name for name in split.classes],
            train=_with_prefixes(train, spec.name, prefix),
            evaluation=_with_prefixes(split.test or [], spec.name, prefix),
            name=spec.name,
            origin=spec.name,
            may_recur=True,
            pretrained=catalog.pretrained,
        )
        datasets.append(DatasetTask(spec, images))
    if not datasets:
        raise UserError("None of data.datasets is left to learn.")
    return datasets


def _with_prefixes(samples: Sequence[Sample], name: str, class_prefix: str) -> list[Sample]:
    return [
        replace(
            sample,
            key=f"{name}:{sample.key}",
            class_name=class_prefix + sample.class_name,
            domain=None,
        )
        for sample in samples
    ]


def _with_classes(catalog: Catalog, spec: DatasetSpec) -> Catalog:
    given, known = spec.classes, catalog.classes
    if given is None:
        return catalog
    if isinstance(given, int) and given > len(known):
        raise UserError(f"The data set '{spec.name}' has {len(known)} classes, not {given}.")
    # YAML reads a class called 7 as a number.
    wanted = known[:given] if isinstance(given, int) else [str(name) for name in given]
    absent = [name for name in wanted if name not in known]
    if absent:
        hint = did_you_mean(absent[0], known)
        raise UserError(f"The data set '{spec.name}' has no class {listing(absent)}.{hint}")
    return replace(catalog.only(wanted), classes=list(dict.fromkeys(wanted)), pretrained=False)


def with_class_names(
    datasets: Sequence[DatasetTask], names: Mapping[str, str | None]
) -> list[DatasetTask]:
    """Rename classes, or leave them out, and with them a data set that has no other."""
    remaining = []
    for spec, images in datasets:
        catalog = Catalog(list(images.class_names), list(images.train), list(images.evaluation))
        edited = catalog.renamed(names)
        if edited.classes:
            images = replace(
                images, class_names=edited.classes, train=edited.train, evaluation=edited.test or []
            )
            remaining.append(DatasetTask(spec, images))
    return remaining


def borrowed_counts(total: int, percent: int, peers: int) -> list[int]:
    """Share a task's images: its own first, then each peer's. The last supplies the remainder.

    >>> borrowed_counts(800, 25, 3)
    [600, 66, 66, 68]
    """
    not_borrowed = total * (100 - percent) // 100
    each, remainder = divmod(total - not_borrowed, peers)
    counts = [not_borrowed] + [each] * peers
    counts[-1] += remainder
    return counts


def borrow(
    datasets: Sequence[DatasetTask], percent: int, pure: int, seed: int
) -> list[DatasetTask]:
    """Replace a share of each task's training images by those of its family's other data sets.

    `pure` data sets, drawn by the seed, neither borrow nor lend.
    """
    names = [spec.name for spec, _ in datasets]
    pure_names = sorted(names, key=lambda name: derive_seed(seed, "pure", name))[:pure]
    families = defaultdict(list)
    for spec, images in datasets:
        if spec.family and spec.name not in pure_names:
            families[spec.family].append(images)
    mixed = []
    for spec, images in datasets:
        if spec.family and spec.name not in pure_names and len(families[spec.family]) > 1:
            peers = [other for other in families[spec.family] if other is not images]
            images = _with_borrowed(spec, images, peers, percent, seed)
        mixed.append(DatasetTask(spec, images))
    return mixed


def _with_borrowed(
    spec: DatasetSpec, borrower: TaskSamples, peers: Sequence[TaskSamples], percent: int, seed: int
) -> TaskSamples:
    counts = borrowed_counts(len(borrower.train), percent, len(peers))
    train, classes = [], list(borrower.class_names)
    for lender, count in zip([borrower, *peers], counts, strict=True):
        train += _draw(lender, count, seed, spec.name)
        if count:
            classes += lender.class_names
    classes = list(dict.fromkeys(classes))
    return replace(borrower, class_names=classes, train=train, origin=spec.family)


def _draw(lender: TaskSamples, count: int, seed: int, borrower: str) -> list[Sample]:
    if count > len(lender.train):
        raise UserError(
            f"'{borrower}' would borrow {count} images from '{lender.name}', which has only "
            f"{len(lender.train)}. Lower data.borrowed_percent."
        )

    def rank(sample: Sample) -> int:
        return derive_seed(seed, "borrow", borrower, sample.key)

    return sorted(lender.train, key=rank)[:count]


def arrange(
    datasets: Sequence[DatasetTask], split_seed: int, order_seed: int | None
) -> list[TaskSamples]:
    """Repeat the tasks and order them: in rounds, or shuffled by `order_seed`."""
    by_place = {}
    for position, (spec, images) in enumerate(datasets):
        if images.pretrained and spec.repeats > 1:
            raise UserError(f"'{spec.name}' is the backbone's own task, so it cannot be repeated.")
        for repeat, train in enumerate(_repeats(spec, images.train, split_seed)):
            drawn = 0 if order_seed is None else derive_seed(order_seed, spec.name, repeat)
            # The task that the backbone knows already precedes all learning.
            place = (not images.pretrained, drawn, repeat, position)
            by_place[place] = DatasetTask(spec, replace(images, train=train))
    tasks, occurrences = [], Counter[str]()
    for place in sorted(by_place):
        spec, task = by_place[place]
        occurrences[spec.name] += 1
        if spec.repeats > 1:
            name = f"{spec.name}#{occurrences[spec.name]}"
            task = replace(task, name=name, evaluation_set=spec.name)
        tasks.append(task)
    return tasks


def _repeats(spec: DatasetSpec, train: Sequence[Sample], seed: int) -> list[Sequence[Sample]]:
    if spec.repeat_images == "same" or spec.repeats == 1:
        return [train] * spec.repeats
    if len(train) < spec.repeats:
        raise UserError(
            f"The data set '{spec.name}' has {len(train)} training images, too few for "
            f"{spec.repeats} repeats with different ones."
        )
    by_class = defaultdict(list)
    for sample in sorted(train, key=lambda sample: derive_seed(seed, "repeat", sample.key)):
        by_class[sample.class_name].append(sample)
    # Class by class, so that every repeat has the same share of each.
    ordered = []
    for name in sorted(by_class):
        ordered += by_class[name]
    return [ordered[repeat :: spec.repeats] for repeat in range(spec.repeats)]
