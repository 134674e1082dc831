"""What a method is told about a task."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

#: What changes between tasks. Only in "task" is prediction told which task an image is from.
Scenario = Literal["class", "domain", "task"]


@dataclass(frozen=True)
class Task:
    """One task of a stream. It holds no images and nothing about later tasks.

    Attributes:
        index: The position in the stream, from 0.
        name: The name of the task and of its evaluation set.
        scenario: The kind of stream.
        classes: The task's labels. Labels count classes in order of first appearance.
        class_names: The name of each of `classes`.
    """

    index: int
    name: str
    scenario: Scenario
    classes: tuple[int, ...]
    class_names: tuple[str, ...]


def class_names_of(tasks: Iterable[Task]) -> list[str]:
    """Return the names of all classes in `tasks`, indexed by label."""
    names = {
        label: name
        for task in tasks
        for label, name in zip(task.classes, task.class_names, strict=True)
    }
    return [names[label] for label in range(len(names))]
