"""One data set of a stream that is made of several."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from cl_lightning.core.errors import UserError, did_you_mean, listing
from cl_lightning.core.settings import Count, Range, check_fields
from cl_lightning.data.sources.registry import Reader

RepeatImages = Literal["same", "different"]


@dataclass(frozen=True)
class DatasetSpec:
    """A data set that makes one task of a stream, or several if it recurs.

    Args:
        name: Names its tasks and its evaluation set.
        source: How it is read.
        path: Where it is, relative to data.root. By default, "folder", "lists" and "vtab" are in
            the folder `name`, and other sources look in data.root itself.
        classes: Keep only the first so many classes, or those of these names.
        max_images_per_class: The most training images of a class, over all repeats.
        repeats: How many tasks it makes. They share their classes and their evaluation set.
        repeat_images: Whether each of those has all training images, or a share of its own.
        label_space: Data sets of one label space share the classes that have the same name. By
            default each has its own; in a domain-incremental stream, all have the same.
        family: Data sets of one family lend each other images, under data.borrowed_percent.
        optional: Leave it out, with a note, if it is not there.
    """

    name: str
    source: Reader = "folder"
    path: str | None = None
    classes: Annotated[int | list[str | int] | None, Range(at_least=1)] = None
    max_images_per_class: Count | None = None
    repeats: Annotated[int, Range(at_least=1, at_most=10_000)] = 1
    repeat_images: RepeatImages = "same"
    label_space: str | None = None
    family: str | None = None
    optional: bool = False

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise UserError("Every entry of data.datasets needs a name.")
        check_fields(self, f"{{}} of the data set '{self.name}'")


def in_order(
    datasets: Sequence[DatasetSpec | Mapping[str, Any]], order: Sequence[str] | None
) -> tuple[DatasetSpec, ...]:
    """Return the data sets that `order` names, or all of them."""
    specs = [item if isinstance(item, DatasetSpec) else DatasetSpec(**item) for item in datasets]
    known = [spec.name for spec in specs]
    _check_names("datasets", known)
    if order is None:
        return tuple(specs)
    _check_names("task_order", order)
    for name in order:
        if name not in known:
            raise UserError(
                f"data.task_order names the unknown task '{name}'; data.datasets has "
                f"{listing(known, limit=20)}.{did_you_mean(name, known)}"
            )
    return tuple(specs[known.index(name)] for name in order)


def _check_names(setting: str, names: Sequence[str]) -> None:
    if not names:
        raise UserError(f"data.source is 'datasets', but data.{setting} lists none.")
    twice = sorted(name for name, count in Counter(names).items() if count > 1)
    if twice:
        raise UserError(
            f"data.{setting} names {listing(twice)} twice. To let a data set recur, set its "
            "`repeats`."
        )
