"""Tasks, and a boundary over given tensors."""

from types import SimpleNamespace

import torch

from cl_lightning import Batch, Task


def task(index, classes, scenario="class"):
    return Task(index, f"t{index}", scenario, tuple(classes), tuple(map(str, classes)))


class GivenBoundary:
    """One rank, whose task's images are `inputs`, in batches of three."""

    def __init__(self, task, inputs=None, labels=None):
        self.task, self.inputs, self.labels, self.logged = task, inputs, labels, {}

    def batches(self, label):
        for inputs, labels in zip(self.inputs.split(3), self.labels.split(3), strict=True):
            yield Batch(inputs, labels, torch.ones(len(labels)), len(labels))

    def collect(self, function, label, augmented=False):
        return function(self.inputs), self.labels

    def sum(self, tensor):
        return tensor.double()

    def map(self, function, items, label, threaded=False):
        return [function(item) for item in items]

    def log(self, metrics):
        self.logged |= metrics


def shaped(width):
    """Stands in for a backbone, where only its sizes matter."""
    return SimpleNamespace(width=width, linear_shape=lambda _: (width, width))


def unchanged(before, after, *prefixes):
    keys = [key for key in before if key.startswith(prefixes)]
    return keys and all(torch.equal(before[x], after[x][: len(before[x])]) for x in keys)
