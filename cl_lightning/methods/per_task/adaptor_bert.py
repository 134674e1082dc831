"""The adapters of Houlsby et al."""

from functools import partial

import torch
from torch import Tensor, nn

from cl_lightning.core.settings import Count, Fraction, NonNegative, Positive, Size, Whole
from cl_lightning.core.task import Task
from cl_lightning.methods.bases.method import Callbacks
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
        self,
        backbone: str = "deit-tiny",
        *,
        bottleneck: Size = 64,
        epochs: Count = 30,
        lr: Positive = 1.25e-4,
        head_lr: Positive | None = None,
        weight_decay: NonNegative = 0.05,
        warmup_epochs: Whole = 5,
        stochastic_depth: Fraction = 0.1,
        mixup_alpha: NonNegative = 0.8,
        cutmix_alpha: NonNegative = 1.0,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(
            backbone,
            epochs=epochs,
            lr=lr,
            head_lr=head_lr,
            weight_decay=weight_decay,
            warmup_epochs=warmup_epochs,
            stochastic_depth=stochastic_depth,
            mixup_alpha=mixup_alpha,
            cutmix_alpha=cutmix_alpha,
            callbacks=callbacks,
        )
        self.kind = Bottleneck(bottleneck, activation="gelu")
        self.adapters = ByTask[WeightSet]()
        self.norms = ByTask[WeightSet]()

    def grow(self, task: Task) -> None:
        width, adapters = self.backbone.width, {}
        shapes = {"down": (self.kind.size, width), "up": (width, self.kind.size)}
        for block in range(self.backbone.depth):
            for name, shape in shapes.items():
                weight = nn.init.trunc_normal_(torch.empty(shape), std=1e-3, a=-2e-3, b=2e-3)
                adapters[f"{block}.{name}.weight"] = weight
                adapters[f"{block}.{name}.bias"] = torch.zeros(shape[0])
        self.adapters[task] = WeightSet(adapters)
        norms: dict[str, nn.Parameter] = {}
        for name, layer in self.backbone.named_modules():
            if isinstance(layer, nn.LayerNorm):
                norms.update(layer.named_parameters(prefix=name))
        self.norms[task] = WeightSet(norms)

    def tuned(self, task: Task) -> list[nn.Parameter]:
        return [*self.adapters[task].parameters(), *self.norms[task].parameters()]

    def adapted(self, images: Tensor, task: Task) -> Tensor:
        stored = self.adapters[task].tensors()
        norms = self.norms[task].tensors()
        by_block: dict[int, Tensors] = {}
        for block in range(self.backbone.depth):
            by_block[block] = {
                "w_down": stored[f"{block}.down.weight"].T[None],
                "b_down": stored[f"{block}.down.bias"][None],
                "w_up": stored[f"{block}.up.weight"].T[None],
                "b_up": stored[f"{block}.up.bias"][None],
            }
        adapters = self.kind.with_blocks(by_block)
        compute = partial(self.backbone.with_weights, norms, images, adapters)
        return self.backbone.cached(stored | norms, images, compute)
