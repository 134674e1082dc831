"""The page, the table of classes and the plots of `cl-lightning analyse`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cl_lightning.core.task import Task, class_names_of
from cl_lightning.core.text import printable
from cl_lightning.metrics.accuracy import percent
from cl_lightning.metrics.calibration import expected_error, reliability
from cl_lightning.metrics.cross_validation import CROSS_VALIDATION
from cl_lightning.plots import analysis as plots
from cl_lightning.plots.canvas import pdf
from cl_lightning.reporting.cleaning import (
    LearnedImages,
    cleaning_facts,
    cleaning_sections,
    images_csv,
)
from cl_lightning.reporting.page import render
from cl_lightning.reporting.sections import Section
from cl_lightning.reporting.tables import Table, TableEntry, TableRow, as_csv, count, number

_PAIRS = 15


@dataclass(frozen=True)
class Findings:
    """What a model made of each image.

    Attributes:
        labels, predictions, confidences, sets: One value for each image.
        readouts: The predictions of other classifiers on the same features.
        mistakes: The surest wrong answers: each image's position and its name.
        photos: A picture of each of those, if the user has asked for them.
        learned: The training images, if the method cross-validates itself.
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
    learned: LearnedImages | None = None

    @property
    def split_name(self) -> str:
        return self.split.replace("_", "-")

    @cached_property
    def class_names(self) -> list[str]:
        return class_names_of(self.tasks)

    @cached_property
    def correct(self) -> np.ndarray:
        return self.labels == self.predictions

    @cached_property
    def first_tasks(self) -> np.ndarray:
        """The task that first brought each class."""
        first: dict[int, int] = {}
        for task in self.tasks:
            for label in task.classes:
                first.setdefault(label, task.index)
        return np.array([first[label] for label in range(len(first))])

    @cached_property
    def confusions(self) -> Counter[tuple[int, int]]:
        """How often each class was taken for each other."""
        pairs = zip(self.labels.tolist(), self.predictions.tolist(), strict=True)
        return Counter((label, predicted) for label, predicted in pairs if label != predicted)


class _ClassResult(NamedTuple):
    """A row of classes.csv. The fields' names are its header."""

    name: str
    task: str
    images: int
    accuracy: float | None
    predicted: int
    precision: float | None
    taken_for: str


def headline(found: Findings) -> dict[str, str]:
    """Return the main metrics as text."""
    return {
        f"{found.split_name} accuracy": f"{100 * found.correct.mean():.1f}%",
        "mean confidence": f"{100 * found.confidences.mean():.1f}%",
        "calibration error": f"{expected_error(found.confidences, found.correct):.3f}",
        "mistakes": f"{(~found.correct).sum():,}",
        **(cleaning_facts(found.learned) if found.learned else {}),
    }


def analysis_files(found: Findings) -> dict[str, str | bytes]:
    classes = _class_results(found)
    sections = cleaning_sections(found.learned) if found.learned else []
    sections += [_classes(found, classes), _confusions(found), _tasks(found)]
    if found.split == CROSS_VALIDATION:  # No image has passed through the method.
        sections.append(_calibration(found))
    else:
        sections += [_routing(found), _calibration(found), _readouts(found)]
    if found.mistakes:
        sections.append(_mistakes(found))
    summary = (
        f"{found.method} after {len(found.tasks)} task(s) with {len(found.class_names):,} classes, "
        f"on {len(found.labels):,} {found.split_name} images."
    )
    title = f"Analysis of {printable(found.name)}"
    page = render(
        "analysis.html", title=title, summary=summary, facts=headline(found), sections=sections
    )
    header = ["class", *_ClassResult._fields[1:], "evaluation_split"]
    rows = [[*result, found.split] for result in classes]
    files: dict[str, str | bytes] = {"index.html": page, "classes.csv": as_csv([header, *rows])}
    if found.learned:
        files["images.csv"] = images_csv(found.learned)
    for section in sections:
        for name, (caption, figure) in section.plots.items():
            files[f"{name}.png"] = section.pngs[caption]
            files[f"{name}.pdf"] = pdf(figure)
    return files


def _class_results(found: Findings) -> list[_ClassResult]:
    names = found.class_names
    images = np.bincount(found.labels, minlength=len(names)).tolist()
    predicted = np.bincount(found.predictions, minlength=len(names)).tolist()
    correct = np.bincount(found.labels[found.correct], minlength=len(names)).tolist()
    taken_for: dict[int, str] = {}
    for (label, other), _ in found.confusions.most_common():
        taken_for.setdefault(label, names[other])
    return [
        _ClassResult(
            name=name,
            task=found.tasks[found.first_tasks[label]].name,
            images=images[label],
            accuracy=percent(correct[label], images[label]),
            predicted=predicted[label],
            precision=percent(correct[label], predicted[label]),
            taken_for=taken_for.get(label, ""),
        )
        for label, name in enumerate(names)
    ]


def _classes(found: Findings, classes: Sequence[_ClassResult]) -> Section:
    rows = []
    for result in sorted(classes, key=lambda result: (result.accuracy is None, result.accuracy)):
        entries = [
            TableEntry(printable(result.task)),
            count(result.images),
            number(result.accuracy, digits=1),
            number(result.precision, digits=1),
            TableEntry(printable(result.taken_for)),
        ]
        rows.append(TableRow(printable(result.name), entries))
    header = ["class", "task", "images", "accuracy", "precision", "most often taken for"]
    accuracies = [result.accuracy for result in classes]
    names = [printable(result.name) for result in classes]
    figure = plots.class_accuracies(accuracies, names, found.first_tasks, found.split_name)
    caption = "Each class's accuracy, in the order of learning; shades alternate by task"
    if len(classes) > plots.MAX_BARS:
        caption += f"; only the {plots.MAX_BARS} worst"
    text = "The worst come first. Precision is the accuracy of the answers that name the class."
    return Section("Classes", text, Table(header, rows), {"class_accuracy": (caption, figure)})


def _confusions(found: Findings) -> Section:
    names = list(map(printable, found.class_names))
    rows = []
    for (label, other), images in found.confusions.most_common(_PAIRS):
        same_task = "yes" if found.first_tasks[label] == found.first_tasks[other] else "no"
        entries = [TableEntry(names[other]), count(images), TableEntry(same_task)]
        rows.append(TableRow(names[label], entries))
    table = Table(["class", "taken for", "images", "same task"], rows) if rows else None
    figure = plots.confusion(found.labels, found.predictions, names, "class")
    text = "The commonest mistakes." if rows else "There is no mistake."
    return Section(
        "Confusion between classes",
        text,
        table,
        {"class_confusion": ("Where each class's images go", figure)},
    )


def _tasks(found: Findings) -> Section:
    rows = []
    for index, name in enumerate(found.set_names):
        correct = found.correct[found.sets == index]
        entries = [count(len(correct)), number(100 * correct.mean(), digits=1)]
        rows.append(TableRow(printable(name), entries))
    table = Table(["evaluation set", "images", "accuracy"], rows)
    if found.tasks[0].scenario == "task" or not found.first_tasks.any():
        text = "No image can go to another task: the task is given, or all classes came at once."
        return Section("Tasks and recency", text, table)

    true, predicted = found.first_tasks[found.labels], found.first_tasks[found.predictions]
    later, earlier = int((predicted > true).sum()), int((predicted < true).sum())
    text = (
        f"Of the {(~found.correct).sum():,} mistake(s), {later:,} name a class of a later task "
        f"and {earlier:,} one of an earlier task. A model that favours what it learned last has "
        "many more of the first kind."
    )
    names = [printable(task.name) for task in found.tasks]
    image_shares = 100 * np.bincount(true, minlength=len(names)) / len(true)
    answer_shares = 100 * np.bincount(predicted, minlength=len(names)) / len(predicted)
    figures = {
        "task_confusion": (
            "Where each task's images go",
            plots.confusion(true, predicted, names, "task"),
        ),
        "task_recency": (
            "Each task's share of the images and of the answers",
            plots.recency(image_shares, answer_shares),
        ),
    }
    return Section("Tasks and recency", text, table, figures)


def _routing(found: Findings) -> Section:
    rows = []
    for name, value in found.diagnostics.items():
        if not isinstance(value, dict):
            rows.append(TableRow(name, [number(value)]))
    usage = found.diagnostics.get("prompt_usage")
    if not rows and not usage:
        return Section("Routing", f"{found.method} chooses no prompts on these images.")
    text = "How the method chooses its prompts. These numbers use each image's true task."
    section = Section("Routing", text)
    if rows:
        section.table = Table(["diagnostic", "value"], rows)
    if usage:
        section.plots["routing"] = ("The prompts that each set's images use", plots.usage(usage))
    return section


def _calibration(found: Findings) -> Section:
    confidences, accuracies, shares = reliability(found.confidences, found.correct)
    figure = plots.reliability(confidences, accuracies, shares)
    caption = "Accuracy by confidence; larger points hold more images"
    text = "Points below the diagonal are answers that are surer than they are right."
    return Section("Calibration", text, plots={"calibration": (caption, figure)})


def _readouts(found: Findings) -> Section:
    title = "Other readouts on the same features"
    if not found.readouts:
        return Section(title, "The run has none, and its training images are not at hand.")
    accuracies = {}
    for name, predictions in {"the method's own": found.predictions, **found.readouts}.items():
        accuracies[name] = 100 * (predictions == found.labels).mean()
    rows = []
    for name, accuracy in accuracies.items():
        entry = number(accuracy)._replace(best=accuracy == max(accuracies.values()))
        rows.append(TableRow(printable(name), [entry]))
    text = (
        "Stored readouts have learned task by task. Refitted ones have now seen training images of "
        "all tasks: they show what the final features hold, and are no continual result."
    )
    return Section(title, text, Table(["classifier", f"{found.split_name} accuracy"], rows))


def _mistakes(found: Findings) -> Section:
    rows, captions = [], []
    for position, file in found.mistakes:
        label = printable(found.class_names[found.labels[position]])
        answer = printable(found.class_names[found.predictions[position]])
        confidence = float(found.confidences[position])
        shown = TableEntry(f"{confidence:.0%}", confidence)
        rows.append(TableRow(printable(file), [TableEntry(label), TableEntry(answer), shown]))
        captions.append(f"{label} → {answer}, {shown.text} ({printable(file)})")
    title = "The worst mistakes"
    text = "The surest wrong answers: the label, the answer and its confidence."
    if found.photos:
        return Section(title, text, photos=list(zip(found.photos, captions, strict=True)))
    table = Table(["image", "label", "answer", "confidence"], rows)
    return Section(title, f"{text} With --photos, this page shows the images.", table)
