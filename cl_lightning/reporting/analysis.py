"""The page, the table of classes and the plots of `cl-lightning analyse`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from cl_lightning.core.task import Task, class_names_of
from cl_lightning.metrics.accuracy import percent
from cl_lightning.metrics.calibration import expected_error, reliability
from cl_lightning.plots import analysis as plots
from cl_lightning.plots.canvas import pdf, png
from cl_lightning.reporting.groups import printable
from cl_lightning.reporting.page import render
from cl_lightning.reporting.tables import Entry, Row, Table, as_csv, number

_PAIRS = 15


@dataclass(frozen=True)
class Findings:
    """What a model made of each image.

    Attributes:
        labels, predictions, confidences, sets: One value for each image.
        readouts: The predictions of other classifiers on the same features.
        mistakes: The surest wrong answers: each image's position and its name.
        photos: A picture of each of those, if the user has asked for them.
    """

    name: str
    method: str
    split: str
    tasks: Sequence[Task]
    set_names: Sequence[str]
    labels: np.ndarray
    predictions: np.ndarray
    confidences: np.ndarray
    sets: np.ndarray
    readouts: Mapping[str, np.ndarray]
    diagnostics: Mapping[str, Any]
    mistakes: Sequence[tuple[int, str]]
    photos: Sequence[bytes]

    @cached_property
    def class_names(self) -> list[str]:
        return class_names_of(self.tasks)

    @cached_property
    def right(self) -> np.ndarray:
        return self.labels == self.predictions

    @cached_property
    def teachers(self) -> np.ndarray:
        """The task that first brought each class."""
        first = {label: task.index for task in reversed(self.tasks) for label in task.classes}
        return np.array([first[label] for label in range(len(first))])

    @cached_property
    def confusions(self) -> Counter[tuple[int, int]]:
        """How often each class was taken for each other."""
        pairs = zip(self.labels.tolist(), self.predictions.tolist(), strict=True)
        return Counter(pair for pair in pairs if pair[0] != pair[1])


@dataclass
class _Section:
    title: str
    text: str
    table: Table | None = None
    #: By the name of its file: a caption, and the picture.
    plots: dict[str, tuple[str, Any]] = field(default_factory=dict)
    photos: Sequence[tuple[bytes, str]] = ()

    @cached_property
    def figures(self) -> dict[str, bytes]:
        return {caption: png(figure) for caption, figure in self.plots.values()}


def headline(found: Findings) -> dict[str, str]:
    """Return the main figures as text."""
    return {
        f"{found.split} accuracy": f"{100 * found.right.mean():.1f}%",
        "mean confidence": f"{100 * found.confidences.mean():.1f}%",
        "calibration error": f"{expected_error(found.confidences, found.right):.3f}",
        "mistakes": f"{(~found.right).sum():,}",
    }


def analysis_files(found: Findings) -> dict[str, str | bytes]:
    rows = _class_rows(found)
    makers = _confusions, _tasks, _routing, _calibration, _readouts, _mistakes
    sections = [_classes(found, rows), *filter(None, (make(found) for make in makers))]
    summary = (
        f"{found.method} after {len(found.tasks)} task(s) with {len(found.class_names):,} classes, "
        f"on {len(found.labels):,} {found.split} images."
    )
    title = f"Analysis of {printable(found.name)}"
    page = render(
        "analysis.html", title=title, summary=summary, facts=headline(found), sections=sections
    )
    header = [
        "class",
        "task",
        "images",
        "accuracy",
        "predicted",
        "precision",
        "taken_for",
        "evaluation_split",
    ]
    files: dict[str, str | bytes] = {
        "index.html": page,
        "classes.csv": as_csv([header, *([*row, found.split] for row in rows)]),
    }
    for section in sections:
        for name, (caption, figure) in section.plots.items():
            files |= {f"{name}.png": section.figures[caption], f"{name}.pdf": pdf(figure)}
    return files


def _class_rows(found: Findings) -> list[list[Any]]:
    size, names = len(found.class_names), found.class_names
    images, predicted, right = (
        np.bincount(x, minlength=size).tolist()
        for x in (found.labels, found.predictions, found.labels[found.right])
    )
    usual = {label: names[other] for (label, other), _ in reversed(found.confusions.most_common())}
    return [
        [
            *(names[x], found.tasks[found.teachers[x]].name),
            *(images[x], percent(right[x], images[x])),
            *(predicted[x], percent(right[x], predicted[x])),
            usual.get(x, ""),
        ]
        for x in range(size)
    ]


def _count(value: int) -> Entry:
    return Entry(f"{value:,}", value)


def _classes(found: Findings, rows: Sequence[Sequence[Any]]) -> _Section:
    shown = [
        Row(
            printable(name),
            [
                Entry(printable(task)),
                _count(n),
                number(hits, digits=1),
                number(precision, digits=1),
                Entry(printable(other)),
            ],
        )
        for name, task, n, hits, _, precision, other in sorted(
            rows, key=lambda x: (x[3] is None, x[3])
        )
    ]
    header = ["class", "task", "images", "accuracy", "precision", "most often taken for"]
    figure = plots.class_accuracies([x[3] for x in rows], found.teachers, found.split)
    text = "The worst come first. Precision is the accuracy of the answers that name the class."
    return _Section(
        "Classes",
        text,
        Table(header, shown),
        {
            "class_accuracy": (
                "Each class's accuracy, in the order of learning; shades alternate by task",
                figure,
            )
        },
    )


def _confusions(found: Findings) -> _Section:
    names, teachers = [printable(x) for x in found.class_names], found.teachers
    rows = [
        Row(
            names[label],
            [
                Entry(names[other]),
                _count(count),
                Entry("yes" if teachers[label] == teachers[other] else "no"),
            ],
        )
        for (label, other), count in found.confusions.most_common(_PAIRS)
    ]
    table = Table(["class", "taken for", "images", "same task"], rows) if rows else None
    figure = plots.confusion(found.labels, found.predictions, names, "class")
    text = "The commonest mistakes." if rows else "There is no mistake."
    return _Section(
        "Confusion between classes",
        text,
        table,
        {"class_confusion": ("Where each class's images go", figure)},
    )


def _tasks(found: Findings) -> _Section:
    true, predicted = found.teachers[found.labels], found.teachers[found.predictions]
    names = [printable(task.name) for task in found.tasks]
    rows = []
    for index, name in enumerate(found.set_names):
        own = found.right[found.sets == index]
        rows.append(Row(printable(name), [_count(len(own)), number(100 * own.mean(), digits=1)]))
    table = Table(["evaluation set", "images", "accuracy"], rows)
    if found.tasks[0].scenario == "task" or not found.teachers.any():
        text = "No image can go to another task: the task is given, or all classes came at once."
        return _Section("Tasks and recency", text, table)
    later, earlier = int((predicted > true).sum()), int((predicted < true).sum())
    text = (
        f"Of the {(~found.right).sum():,} mistakes, {later:,} name a class of a later task and "
        f"{earlier:,} one of an earlier task. A model that favours what it learned last has many "
        "more of the first kind."
    )
    shares = [100 * np.bincount(x, minlength=len(names)) / len(x) for x in (true, predicted)]
    figures = {
        "task_confusion": (
            "Where each task's images go",
            plots.confusion(true, predicted, names, "task"),
        ),
        "task_recency": (
            "Each task's share of the images and of the answers",
            plots.recency(*shares),
        ),
    }
    return _Section("Tasks and recency", text, table, figures)


def _routing(found: Findings) -> _Section:
    rows = [Row(k, [number(x)]) for k, x in found.diagnostics.items() if not isinstance(x, dict)]
    usage = found.diagnostics.get("prompt_usage")
    if not (rows or usage):
        return _Section("Routing", f"{found.method} chooses no prompts on these images.")
    text = "How the method chooses its prompts. These figures use each image's true task."
    figures = (
        {"routing": ("The prompts that each set's images use", plots.usage(usage))} if usage else {}
    )
    return _Section(
        "Routing", text, Table(["diagnostic", "value"], rows) if rows else None, figures
    )


def _calibration(found: Findings) -> _Section:
    figure = plots.reliability(*reliability(found.confidences, found.right))
    text = "Points below the diagonal are answers that are surer than they are right."
    return _Section(
        "Calibration",
        text,
        plots={"calibration": ("Accuracy by confidence; larger points hold more images", figure)},
    )


def _readouts(found: Findings) -> _Section:
    title = "Other readouts on the same features"
    if not found.readouts:
        return _Section(title, "The run has none, and its training images are not at hand.")
    heads = {"the method's own": found.predictions, **found.readouts}
    scores = {name: 100 * (x == found.labels).mean() for name, x in heads.items()}
    rows = [
        Row(printable(k), [number(x)._replace(best=x == max(scores.values()))])
        for k, x in scores.items()
    ]
    text = (
        "Stored readouts have learned task by task. Refitted ones have now seen training images of "
        "all tasks: they show what the final features hold, and are no continual result."
    )
    return _Section(title, text, Table(["classifier", f"{found.split} accuracy"], rows))


def _mistakes(found: Findings) -> _Section | None:
    if not found.mistakes:
        return None
    rows, captions = [], []
    for position, file in found.mistakes:
        label = printable(found.class_names[found.labels[position]])
        answer = printable(found.class_names[found.predictions[position]])
        confidence = float(found.confidences[position])
        shown = Entry(f"{confidence:.0%}", confidence)
        rows.append(Row(printable(file), [Entry(label), Entry(answer), shown]))
        captions.append(f"{label} → {answer}, {shown.text} ({printable(file)})")
    title = "The worst mistakes"
    text = "The surest wrong answers: the label, the answer and its confidence."
    if found.photos:
        return _Section(title, text, photos=list(zip(found.photos, captions, strict=True)))
    table = Table(["image", "label", "answer", "confidence"], rows)
    return _Section(title, f"{text} With --photos, this page shows the images.", table)
