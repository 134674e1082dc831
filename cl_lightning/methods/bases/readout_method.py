"""Methods whose classifier is a readout."""

from typing import Any

from torch import Tensor, nn

from cl_lightning.core.boundary import Boundary
from cl_lightning.core.errors import UserError
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Task
from cl_lightning.methods.bases.method import Callbacks, Method
from cl_lightning.nn.stored_state import store_inline
from cl_lightning.readouts.base import Readout


class ReadoutMethod(Method):
    """Fits `classifier` on the features of each task, once its stages are done."""

    scenarios = ("class", "domain", "task")

    def __init__(self, backbone: str, classifier: Readout, callbacks: Callbacks | None) -> None:
        super().__init__(backbone, callbacks)
        self.classifier = classifier.set_width(self.backbone.width)
        store_inline(self, "classifier")

    def __getattr__(self, name: str) -> Any:
        """Find the classifier's tensors too, under the names that checkpoints give them."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            classifier = dict(self.named_children()).get("classifier", nn.Module())
            if name not in (buffers := dict(classifier.named_buffers())):
                raise
            return buffers[name]

    def add_task(self, task: Task) -> None:
        self.classifier.begin_task(task, self.backbone.width)

    def predicts_during(self, stage: Stage) -> bool:
        return False

    def on_task_end(self, boundary: Boundary) -> None:
        self.classifier.learn(boundary, *boundary.collect(self.features, "class features"))

    def drop_class(self, label: int, into: int | None = None) -> None:
        if self.callbacks:
            raise UserError("Its callbacks may have learned from the class.")
        if into is None:
            self.classifier.remove(label)
        else:
            self.classifier.merge(label, into)
        self.tasks = list(self.classifier.tasks)

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.features(images))
