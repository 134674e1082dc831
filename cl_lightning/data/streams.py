"""Cutting a catalog into tasks."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path

from cl_lightning.core.errors import UserError, listing
from cl_lightning.core.seeding import derive_seed
from cl_lightning.core.task import Scenario, Task, class_names_of
from cl_lightning.data.catalog import Catalog, Sample

logger = logging.getLogger(__name__)

DEFAULT_NUM_TASKS = 10

#: An image with its label in the stream.
Labelled = tuple[Sample, int]


@dataclass(frozen=True)
class Portion:
    """A task's share of a catalog, before it has a place in a stream."""

    domain: str | None
    class_names: list[str]
    train: list[Sample]
    evaluation: list[Sample]


@dataclass(frozen=True)
class TaskSplit:
    """A task with its training images and its evaluation set."""

    task: Task
    train: list[Labelled]
    evaluation: list[Labelled]


def class_order(classes: Sequence[str], seed: int | None) -> list[str]:
    """Shuffle the classes by a seed. Without one, keep their natural order."""
    if seed is None:
        return list(classes)
    return sorted(classes, key=lambda name: derive_seed(seed, "class order", name))


def task_sizes(classes: int, tasks: int, first: int | None) -> list[int]:
    """Share the classes among the tasks. Earlier tasks take what does not divide evenly."""
    if first is not None:
        if (
            first > classes
            or not 0 <= tasks - 1 <= classes - first
            or (tasks == 1 and first < classes)
        ):
            raise UserError(
                f"data.first_task_classes is {first} and data.num_tasks is {tasks}, which does not "
                f"fit {classes} classes: every task needs a class, and every class a task."
            )
        return [first, *task_sizes(classes - first, tasks - 1, None)]
    return [classes // tasks + (index < classes % tasks) for index in range(tasks)]


def cut_by_class(
    catalog: Catalog, classes: list[str], num_tasks: int | None, first_task_classes: int | None
) -> list[Portion]:
    """Give each task a run of consecutive `classes`."""
    num_tasks = num_tasks or DEFAULT_NUM_TASKS
    if len(classes) < num_tasks:
        raise UserError(
            f"data.num_tasks is {num_tasks}, but there are only {len(classes)} classes: "
            f"{listing(classes)}."
        )
    train: dict[str, list[Sample]] = defaultdict(list)
    test: dict[str, list[Sample]] = defaultdict(list)
    for groups, samples in ((train, catalog.train), (test, catalog.test or ())):
        for sample in samples:
            groups[sample.class_name].append(sample)
    ends = accumulate(task_sizes(len(classes), num_tasks, first_task_classes), initial=0)
    return [
        Portion(
            domain=None,
            class_names=classes[start:end],
            train=[sample for name in classes[start:end] for sample in train[name]],
            evaluation=[sample for name in classes[start:end] for sample in test[name]],
        )
        for start, end in pairwise(ends)
    ]


def cut_by_domain(catalog: Catalog, classes: list[str], num_tasks: int | None) -> list[Portion]:
    """Give each task one domain. A source without domains is a single one."""
    domains: list[str | None] = [*catalog.domains] or [None]
    if num_tasks is not None and num_tasks > len(domains):
        raise UserError(
            f"data.num_tasks is {num_tasks}, but the data has only {len(domains)} domain(s): "
            f"{listing(catalog.domains) or 'no domain folders were found'}. Set it to null for "
            "one task per domain."
        )
    if unused := domains[num_tasks or len(domains) :]:
        logger.info(
            "data.num_tasks is %d, so these domains stay out: %s", num_tasks, listing(unused)
        )
    portions = []
    for domain in domains[:num_tasks]:
        train = [sample for sample in catalog.train if sample.domain == domain]
        test = [sample for sample in catalog.test or () if sample.domain == domain]
        present = {sample.class_name for sample in train}
        portions.append(Portion(domain, [x for x in classes if x in present], train, test))
    return portions


def number_tasks(
    portions: Sequence[Portion], scenario: Scenario, earlier: Sequence[Task] = ()
) -> list[TaskSplit]:
    """Number the tasks and their classes, going on from the `earlier` tasks of a model."""
    if earlier and earlier[0].scenario != scenario:
        raise UserError(
            f"data.scenario is '{scenario}', but the model has learned a "
            f"{earlier[0].scenario}-incremental stream."
        )
    labels = {name: label for label, name in enumerate(class_names_of(earlier))}
    taken = {task.name for task in earlier}
    splits = []
    for index, portion in enumerate(portions, start=len(earlier)):
        # In a task-incremental stream, two domains' classes of one name are different classes.
        prefix = f"{portion.domain}/" if scenario == "task" and portion.domain else ""
        names = tuple(prefix + name for name in portion.class_names)
        if scenario != "domain" and (known := [name for name in names if name in labels]):
            raise UserError(
                f"The model knows these classes already: {listing(known)}. In a "
                f"{scenario}-incremental stream, each class belongs to one task."
            )
        task_name = portion.domain or f"task-{index + 1}"
        if task_name in taken:
            raise UserError(f"The model has learned a task called '{task_name}' already.")
        classes = tuple(labels.setdefault(name, len(labels)) for name in names)
        train, evaluation = (
            [(sample, labels[prefix + sample.class_name]) for sample in samples]
            for samples in (portion.train, portion.evaluation)
        )
        splits.append(
            TaskSplit(Task(index, task_name, scenario, classes, names), train, evaluation)
        )
    return splits


def split_hash(portions: Sequence[Portion]) -> str:
    """Return a SHA-256 of which image, by name and file size, has which label, task and role."""
    digest = hashlib.sha256()
    for index, portion in enumerate(portions):
        for role, samples in (("train", portion.train), ("evaluation", portion.evaluation)):
            for sample in samples:
                size = sample.image.stat().st_size if isinstance(sample.image, Path) else 0
                digest.update(ascii((index, role, sample.key, sample.class_name, size)).encode())
    return digest.hexdigest()
