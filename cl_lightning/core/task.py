"""What a method is told about a task, and given of its images."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from cl_lightning.core.keyed_images import KeyedImages

#: What changes between tasks. Only in "task" is prediction told which task an image is from.
#: A "blurry" stream has no boundaries: its tasks are stretches of batches, each of which lists the
#: classes seen until its first batch.
Scenario = Literal["class", "domain", "blurry", "task"]

#: So many first tasks get all that grows with the stream each time: a checkpoint of their own,
#: pictures, and tables of diagnostics. No paper's usual stream is longer.
DETAILED_TASKS = 20


@dataclass(frozen=True)
class Task:
    """One task of a stream. It holds no images and nothing about later tasks.

    Attributes:
        index: The position in the stream, from 0.
        name: The name of the task, and as a rule of its evaluation set.
        scenario: The kind of stream.
        classes: The task's labels. Labels count classes in order of first appearance.
        class_names: The name of each of `classes`.
        evaluation_set: The name of its evaluation set, if it shares that with other tasks.
        unseen_evaluation: Whether that set comes from domains that no task trains on.
        pretrained: Whether it is the task of the backbone's own classifier, and so only evaluated.
    """

    index: int
    name: str
    scenario: Scenario
    classes: tuple[int, ...]
    class_names: tuple[str, ...]
    evaluation_set: str | None = None
    unseen_evaluation: bool = False
    pretrained: bool = False

    @property
    def set_name(self) -> str:
        """The name of the task's evaluation set."""
        return self.evaluation_set or self.name


def class_names_of(tasks: Iterable[Task]) -> list[str]:
    """Return the names of all classes in `tasks`, indexed by label."""
    names: dict[int, str] = {}
    for task in tasks:
        names.update(zip(task.classes, task.class_names, strict=True))
    return [names[label] for label in range(len(names))]


def classes_recur(tasks: Iterable[Task]) -> bool:
    """Tell whether some class belongs to more than one of the tasks."""
    labels = [label for task in set(tasks) for label in task.classes]
    return len(labels) > len(set(labels))


def without_class(tasks: Sequence[Task], label: int, into: int | None = None) -> list[Task]:
    """Take a class out of the tasks, or put the class `into` in its place. Later labels move up."""
    names, edited = class_names_of(tasks), []
    for task in tasks:
        mapped = (into if old == label else old for old in task.classes)
        remaining = list(dict.fromkeys(old for old in mapped if old is not None))
        classes = tuple(old - 1 if old > label else old for old in remaining)
        class_names = tuple(names[old] for old in remaining)
        edited.append(replace(task, classes=classes, class_names=class_names))
    return edited


class Batch(NamedTuple):
    """One rank's share of a global batch.

    Attributes:
        inputs: Images [N, 3, S, S] with values in [0, 1], or sampled features [N, D].
        labels: Classes [N].
        weights: [N]; 1, or 0 for the filler row of a rank whose shard is empty.
        global_size: The number of real rows on all ranks together.
        global_classes: The classes of those rows, in ascending order.
    """

    inputs: Tensor
    labels: Tensor
    weights: Tensor
    global_size: int
    global_classes: tuple[int, ...] = ()

    def to(self, device: torch.device) -> "Batch":
        """Return the batch on a device. Lightning calls this before each step."""
        if isinstance(self.inputs, KeyedImages):
            return self  # Its loader has sent it, and a copy would lose the stored features.
        non_blocking = device.type == "cuda"
        return self._replace(
            inputs=self.inputs.to(device, non_blocking=non_blocking),
            labels=self.labels.to(device, non_blocking=non_blocking),
            weights=self.weights.to(device, non_blocking=non_blocking),
        )
