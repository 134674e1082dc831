"""Teaches a method's detector of unknown images, on a few of each class."""

from dataclasses import replace

from cl_lightning.data.catalog import draw_per_class
from cl_lightning.data.streams.cutting import Labelled, TaskSplit
from cl_lightning.methods.bases.method import Method
from cl_lightning.trainer.boundary import TaskBoundary
from cl_lightning.trainer.passes import Passes, evaluating

#: The most images of a class that a task passes through the frozen backbone for this.
IMAGES = 32


def novelty_images(split: TaskSplit) -> list[Labelled]:
    """Return those of a task's training images that the detector learns from."""
    samples = (sample for sample, _ in split.train)
    drawn = set(draw_per_class(samples, lambda _: IMAGES, 0, "novelty")[0])
    return [(sample, label) for sample, label in split.train if sample in drawn]


def learn_novelty(method: Method, split: TaskSplit, passes: Passes) -> None:
    """Fit `mean_detector` on the newest task, if it is in use and has had all the others."""
    detector = method.mean_detector
    if len(detector.tasks) != split.task.index or not split.train:
        return
    detector.begin_task(split.task, method.backbone.width)
    if method.novelty_detector is not detector:
        detector.tasks.clear()
        return
    few = replace(split, train=novelty_images(split))
    with evaluating(method):
        boundary = TaskBoundary(few, passes, lambda _: None)
        features, labels = boundary.collect(method.backbone, "novelty")
        detector.learn(boundary, features, labels)
