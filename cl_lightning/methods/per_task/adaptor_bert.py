"""The adapters of Houlsby et al."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cl_lightning.core.settings import Size
from cl_lightning.core.task import Task
from cl_lightning.methods.bases.task_method import TaskMethod
from cl_lightning.nn.attachments.block_modules import Tensors
from cl_lightning.nn.attachments.bottleneck import Bottleneck
from cl_lightning.nn.weight_set import ByTask, WeightSet


class AdaptorBert(TaskMethod):
    """Each task trains an adapter behind every FFN, and its own copy of all LayerNorms.

    Houlsby et al., "Parameter-Efficient Transfer Learning for NLP", ICML 2019, as a baseline of
    Xue et al., CVPR 2022.

    Args:
        bottleneck: The width inside an adapter.
    """

    def __init__(
        self, backbone: str = "deit-tiny", *, bottleneck: Size = 64, **shared: Any
    ) -> None:
        super().__init__(backbone, **shared)
        self.kind = Bottleneck(bottleneck, activation="gelu")
        self.adapters, self.norms = ByTask[WeightSet](), ByTask[WeightSet]()

    def grow(self, task: Task) -> None:
        width, adapters = self.backbone.width, {}
        shapes = {"down": (self.kind.size, width), "up": (width, self.kind.size)}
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
        stored = self.adapters[task].tensors()

        def at(block: int) -> Tensors:
            weights = {f"w_{x}": stored[f"{block}.{x}.weight"].T[None] for x in ("down", "up")}
            return weights | {f"b_{x}": stored[f"{block}.{x}.bias"][None] for x in ("down", "up")}

        adapters = self.kind.with_blocks({x: at(x) for x in range(self.backbone.depth)})
        compute = partial(self.backbone.with_weights, self.norms[task].tensors(), images, adapters)
        return self.backbone.cached(self.tuned(task), images, compute)
