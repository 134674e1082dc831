"""Streams made of several data sets, with recurring tasks and borrowed images."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cl_lightning.core.errors import MissingData, UserError, did_you_mean, listing
from cl_lightning.core.seeding import derive_seed
from cl_lightning.data.catalog import Catalog, Sample
from cl_lightning.data.streams.cutting import TaskSamples
from cl_lightning.data.streams.dataset_spec import DatasetSpec
from cl_lightning.data.streams.splitting import Splitter

logger = logging.getLogger(__name__)

#: A data set, and its images as one task.
Whole = tuple[DatasetSpec, TaskSamples]


def read_wholes(
    specs: Sequence[DatasetSpec],
    read: Callable[[DatasetSpec], tuple[Catalog, Path]],
    splitter: Splitter,
    shared_labels: bool,
) -> list[Whole]:
    """Read each data set as one task. Its keys and classes get its name in front."""
    wholes = []
    for spec in specs:
        try:
            catalog, where = read(spec)
        except MissingData as error:
            if not spec.optional:
                raise MissingData(f"The data set '{spec.name}' is missing. {error}") from error
            logger.info("The optional data set '%s' is not there, so it is left out.", spec.name)
            continue
        if catalog.pretrained and splitter.validation_fraction:
            logger.info("'%s' has no training images to validate on, so it is left out.", spec.name)
            continue
        split = splitter.split(splitter.deduplicated(_with_classes(catalog, spec)), where)
        space = spec.label_space or (None if shared_labels else spec.name)
        prefix = f"{space}/" if space else ""
        train = splitter.cap(split.train, spec.max_images_per_class)
        portion = TaskSamples(
            domain=None,
            class_names=[prefix + name for name in split.classes],
            train=_of_data_set(train, spec.name, prefix),
            evaluation=_of_data_set(split.test or [], spec.name, prefix),
            name=spec.name,
            origin=spec.name,
            may_recur=True,
            pretrained=catalog.pretrained,
        )
        wholes.append((spec, portion))
    if not wholes:
        raise UserError("None of data.datasets is left to learn.")
    return wholes


def _of_data_set(samples: Sequence[Sample], name: str, class_prefix: str) -> list[Sample]:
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
    if absent := [name for name in wanted if name not in known]:
        hint = did_you_mean(absent[0], known)
        raise UserError(f"The data set '{spec.name}' has no class {listing(absent)}.{hint}")
    return replace(catalog.only(wanted), classes=list(dict.fromkeys(wanted)), pretrained=False)


def with_class_names(wholes: Sequence[Whole], names: Mapping[str, str | None]) -> list[Whole]:
    """Rename classes, or leave them out, and with them a data set that has no other."""
    kept = []
    for spec, whole in wholes:
        edited = Catalog(whole.class_names, whole.train, whole.evaluation).renamed(names)
        if edited.classes:
            whole = replace(
                whole, class_names=edited.classes, train=edited.train, evaluation=edited.test or []
            )
            kept.append((spec, whole))
    return kept


def borrowed_counts(total: int, percent: int, peers: int) -> list[int]:
    """Share a task's images: its own first, then each peer's. The last supplies the remainder.

    >>> borrowed_counts(800, 25, 3)
    [600, 66, 66, 68]
    """
    own = total * (100 - percent) // 100
    each, rest = divmod(total - own, peers)
    return [own, *[each] * (peers - 1), each + rest]


def borrow(wholes: Sequence[Whole], percent: int, pure: int, seed: int) -> list[Whole]:
    """Replace a share of each task's training images by those of its family's other data sets.

    `pure` data sets, drawn by the seed, neither borrow nor lend.
    """
    names = sorted((spec.name for spec, _ in wholes), key=lambda x: derive_seed(seed, "pure", x))
    mixed = [(spec, x) for spec, x in wholes if spec.family and spec.name not in names[:pure]]
    result = []
    for spec, own in wholes:
        family = [x for other, x in mixed if other.family == spec.family]
        if len(family) > 1 and any(x is own for x in family):
            lenders = [own, *(x for x in family if x is not own)]
            counts = borrowed_counts(len(own.train), percent, len(lenders) - 1)
            shares = [(x, count) for x, count in zip(lenders, counts, strict=True)]
            train = [y for x, count in shares for y in _draw(x, count, seed, spec.name)]
            classes = [y for x, count in shares if count or x is own for y in x.class_names]
            own = replace(
                own, class_names=list(dict.fromkeys(classes)), train=train, origin=spec.family
            )
        result.append((spec, own))
    return result


def _draw(lender: TaskSamples, count: int, seed: int, borrower: str) -> list[Sample]:
    if count > len(lender.train):
        raise UserError(
            f"'{borrower}' would borrow {count} images from '{lender.name}', which has only "
            f"{len(lender.train)}. Lower data.borrowed_percent."
        )
    return sorted(lender.train, key=lambda x: derive_seed(seed, "borrow", borrower, x.key))[:count]


def arrange(wholes: Sequence[Whole], split_seed: int, order_seed: int | None) -> list[TaskSamples]:
    """Repeat the tasks and order them: in rounds, or shuffled by `order_seed`."""
    places = []
    for position, (spec, whole) in enumerate(wholes):
        if whole.pretrained and spec.repeats > 1:
            raise UserError(f"'{spec.name}' is the backbone's own task, so it cannot be repeated.")
        for repeat, train in enumerate(_repeats(spec, whole.train, split_seed)):
            drawn = 0 if order_seed is None else derive_seed(order_seed, spec.name, repeat)
            # The task that the backbone knows already precedes all learning.
            place = (not whole.pretrained, drawn, repeat, position)
            places.append((place, spec, replace(whole, train=train)))
    portions, seen = [], Counter[str]()
    for _, spec, portion in sorted(places, key=lambda x: x[0]):
        seen[spec.name] += 1
        if spec.repeats > 1:
            portion = replace(
                portion, name=f"{spec.name}#{seen[spec.name]}", evaluation_set=spec.name
            )
        portions.append(portion)
    return portions


def _repeats(spec: DatasetSpec, train: list[Sample], seed: int) -> list[list[Sample]]:
    if spec.repeat_images == "same" or spec.repeats == 1:
        return [train] * spec.repeats
    if len(train) < spec.repeats:
        raise UserError(
            f"The data set '{spec.name}' has {len(train)} training images, too few for "
            f"{spec.repeats} repeats with different ones."
        )
    by_class = defaultdict(list)
    for sample in sorted(train, key=lambda x: derive_seed(seed, "repeat", x.key)):
        by_class[sample.class_name].append(sample)
    # Dealt class by class, so that every repeat has the same share of each.
    dealt = [sample for name in sorted(by_class) for sample in by_class[name]]
    return [dealt[repeat :: spec.repeats] for repeat in range(spec.repeats)]
