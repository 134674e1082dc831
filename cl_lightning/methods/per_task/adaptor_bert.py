"""The adapters of Houlsby et al."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.backbone.attachment import Attachment, BranchName
from cl_lightning.core.errors import check_range
from cl_lightning.core.task import Task
from cl_lightning.methods.bases.task_method import TaskMethod
from cl_lightning.nn.by_task import ByTask
from cl_lightning.nn.weight_set import WeightSet


@dataclass(frozen=True)
class SerialAdapters(Attachment):
    """h + W_up GELU(W_down h + b_down) + b_up, on the output h of each block's FFN."""

    tensors: Mapping[str, Tensor]

    def branch(self, block: int, name: BranchName, inputs: Tensor, output: Tensor) -> Tensor:
        def layer(which: str, x: Tensor) -> Tensor:
            return F.linear(x, *(self.tensors[f"{block}.{which}.{y}"] for y in ("weight", "bias")))

        return output + layer("up", F.gelu(layer("down", output))) if name == "mlp" else output


class AdaptorBert(TaskMethod):
    """Each task trains an adapter behind every FFN, and its own copy of all LayerNorms.

    Houlsby et al., "Parameter-Efficient Transfer Learning for NLP", ICML 2019, as a baseline of
    Xue et al., CVPR 2022.

    Args:
        bottleneck: The width inside an adapter.
    """

    def __init__(self, backbone: str = "deit-tiny", *, bottleneck: int = 64, **recipe: Any) -> None:
        check_range("bottleneck", bottleneck, at_least=1)
        super().__init__(backbone, **recipe)
        self.bottleneck = bottleneck
        self.adapters, self.norms = ByTask[WeightSet](), ByTask[WeightSet]()

    def grow(self, task: Task) -> None:
        width, adapters = self.backbone.width, {}
        shapes = {"down": (self.bottleneck, width), "up": (width, self.bottleneck)}
        for block in range(self.backbone.depth):
            for name, shape in shapes.items():
                weight = nn.init.trunc_normal_(torch.empty(shape), std=1e-3, a=-2e-3, b=2e-3)
                adapters[f"{block}.{name}.weight"] = weight
                adapters[f"{block}.{name}.bias"] = torch.zeros(shape[0])
        self.adapters[task] = WeightSet(adapters)
        norms = [(n, x) for n, x in self.backbone.named_modules() if isinstance(x, nn.LayerNorm)]
        self.norms[task] = WeightSet(dict(y for n, x in norms for y in x.named_parameters(n)))

    def tuned(self, task: Task) -> Mapping[str, nn.Parameter]:
        return self.adapters[task].tensors() | self.norms[task].tensors()

    def adapted(self, images: Tensor, task: Task) -> Tensor:
        adapters = SerialAdapters(self.adapters[task].tensors())
        compute = partial(self.backbone.with_weights, self.norms[task].tensors(), images, adapters)
        return self.backbone.cache.under(images, self.tuned(task), compute)
