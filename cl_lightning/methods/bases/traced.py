"""Methods that find each image's route and its logits in one pass."""

from abc import abstractmethod
from collections.abc import Mapping

from torch import Tensor

from cl_lightning.core.task import Batch, Task
from cl_lightning.methods.bases.method import Method
from cl_lightning.nn.routing.diagnostics import usage


class TracedMethod(Method):
    """Prediction and the routing diagnostics all follow from `trace`."""

    @abstractmethod
    def trace(self, images: Tensor, task: Task | None = None) -> dict[str, Tensor]:
        """Return "logits" [N, C] and "routes" [N]. A given task decides the route."""

    def right_routes(self) -> list[int]:
        """Return the route that each task's images should take: its group, or else its own."""
        return self.task_groups() or list(range(len(self.tasks)))

    def predict(self, images: Tensor, task: Task | str | None = None) -> Tensor:
        return self.trace(images, self.find_task(task))["logits"]

    def forward(self, images: Tensor) -> Tensor:
        return self.predict(images)

    def diagnose(self, trace: Mapping[str, Tensor], batch: Batch, task: Task) -> dict[str, Tensor]:
        if task.scenario == "task":
            return {}  # The task was given, so nothing was routed.
        routes, right = trace["routes"], self.right_routes()
        return {
            "routing_accuracy": 100 * (routes == right[task.index]),
            "prompt_usage": usage(routes[:, None], max(right) + 1),
        }
