"""Classifiers that grow as tasks arrive, and operations on their logits."""

from collections.abc import Collection, Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.core.task import Batch
from cl_lightning.core.tensors import constant
from cl_lightning.nn.routing.keys import cosines

Reduction = Literal["mean", "max"]
TrainMask = Literal["task", "batch"]
_COSINE_TEMPERATURE = 0.05


class GrowingHead(nn.Module):
    """A linear layer whose rows come in blocks, each a parameter of its own.

    A stage that lists only the newest block cannot change older rows, even with weight decay.
    A class may own several rows, such as one per domain; training uses its newest.

    Args:
        width: The length D of a feature.
        init: "uniform" draws weights and biases like `nn.Linear`. "normal" is timm's choice:
            truncated normal with standard deviation 0.02, and zero biases.

    Examples:
        >>> head = GrowingHead(width=8)
        >>> head.add_rows([0, 1])
        >>> head.add_rows([2, 3, 4])
        >>> head(torch.rand(4, 8)).shape
        torch.Size([4, 5])
    """

    def __init__(self, width: int, init: Literal["uniform", "normal"] = "uniform") -> None:
        super().__init__()
        self.width = width
        self.init = init
        self.weights = nn.ParameterList()
        self.biases = nn.ParameterList()
        #: The class of each row.
        self.row_classes: list[int] = []

    def add_rows(self, classes: Sequence[int]) -> None:
        """Add a block with one row for each of `classes`."""
        if not classes:
            return
        layer = nn.Linear(self.width, len(classes))
        if self.init == "normal":
            normal_init(layer)
        self.weights.append(layer.weight)
        self.biases.append(layer.bias)
        self.row_classes += classes

    @property
    def block_sizes(self) -> list[int]:
        return [len(bias) for bias in self.biases]

    def newest_rows(self, classes: Collection[int]) -> list[int]:
        """Return the newest row of each class."""
        newest = {label: row for row, label in enumerate(self.row_classes)}
        return [newest[label] for label in classes]

    def parameters_of(self, classes: Collection[int]) -> list[nn.Parameter]:
        """Return the blocks that hold the newest rows of `classes`."""
        block_of_row = []
        for block, size in enumerate(self.block_sizes):
            block_of_row += [block] * size
        parameters = []
        for block in sorted({block_of_row[row] for row in self.newest_rows(classes)}):
            parameters += [self.weights[block], self.biases[block]]
        return parameters

    def forward(self, features: Tensor) -> Tensor:
        """Return one logit per row, [N, D] → [N, rows]."""
        return F.linear(features, torch.cat(list(self.weights)), torch.cat(list(self.biases)))

    def block_logits(self, features: Tensor, block: int) -> Tensor:
        """Return the logits of one block's rows alone."""
        return F.linear(features, self.weights[block], self.biases[block])

    def loss(self, logits: Tensor, labels: Tensor, classes: Collection[int] | None) -> Tensor:
        """Return the cross-entropy [N] over the newest rows of `classes`, or over all rows."""
        rows = constant(self.newest_rows(range(max(self.row_classes) + 1)), labels.device)
        if classes is not None:
            logits = keep_columns(logits, self.newest_rows(classes))
        return F.cross_entropy(logits, rows[labels], reduction="none")

    def class_logits(self, logits: Tensor, reduce: Reduction = "mean") -> Tensor:
        """Merge the logits of each class's rows, [N, rows] → [N, classes]."""
        index = constant(self.row_classes, logits.device).expand_as(logits)
        merged = logits.new_zeros(logits.shape[0], max(self.row_classes) + 1)
        operation = "amax" if reduce == "max" else "mean"
        return merged.scatter_reduce(1, index, logits, operation, include_self=False)


class CosineHead(nn.Module):
    """z_c = s cos(h, w_c), with rows w_c that come in blocks as in `GrowingHead`.

    Args:
        scale: s, or what it starts at.
        learn_scale: Make s a parameter.
    """

    def __init__(self, scale: float = 1.0, learn_scale: bool = False) -> None:
        super().__init__()
        self.weights = nn.ParameterList()
        self.scale = nn.Parameter(torch.tensor(float(scale))) if learn_scale else scale

    def add_rows(self, rows: Tensor) -> None:
        """Add a block that starts at these values, [classes, D]."""
        self.weights.append(nn.Parameter(rows.detach()))

    def parameters_of(self, block: int) -> list[nn.Parameter]:
        """Return a block's rows, and then the scale if it is learned."""
        if isinstance(self.scale, nn.Parameter):
            return [self.weights[block], self.scale]
        return [self.weights[block]]

    def forward(self, features: Tensor) -> Tensor:
        """Return one logit per row, [N, D] → [N, rows]."""
        return self.scale * cosines(features, torch.cat(list(self.weights)))


def normal_init(layer: nn.Linear) -> nn.Linear:
    """Start a layer as timm does: normal with standard deviation 0.02, and no bias."""
    # timm's limits of ±2 never bind, and `trunc_normal_` differs between versions of torch.
    nn.init.normal_(layer.weight, std=0.02)
    nn.init.zeros_(layer.bias)
    return layer


def normalized_logits(logits: Tensor, block_sizes: list[int]) -> Tensor:
    """Divide each row of [N, rows] by the mean of its blocks' L2 norms."""
    norms = torch.stack([block.norm(dim=1) for block in logits.split(block_sizes, dim=1)])
    return logits / (norms.mean(0)[:, None] + 1e-7)


def cosine_confidences(similarity: Tensor) -> Tensor:
    """Turn cosines [N, C] into confidences. Their plain softmax would be nearly uniform."""
    return (similarity / _COSINE_TEMPERATURE).softmax(1)


def competing(mask: TrainMask, classes: Sequence[int], batch: Batch) -> Sequence[int]:
    """Return the classes in a training loss: the task's, or those of the batch on all ranks."""
    if mask == "task":
        return classes
    return batch.global_classes or batch.labels.unique().tolist()


def spread(logits: Tensor, columns: Sequence[int], width: int) -> Tensor:
    """Put [N, len(columns)] into those columns of [N, width], and −∞ into the others."""
    scores = logits.new_full((logits.shape[0], width), -torch.inf)
    scores[:, list(columns)] = logits
    return scores


def keep_columns(logits: Tensor, columns: Collection[int]) -> Tensor:
    """Set all other columns of [N, C] to −∞."""
    kept = set(columns)
    mask = (0.0 if column in kept else -torch.inf for column in range(logits.shape[1]))
    return logits + constant(mask, logits.device)


def local_labels(labels: Tensor, classes: Sequence[int]) -> Tensor:
    """Return each label's position among a task's classes."""
    return (labels[:, None] == constant(classes, labels.device)).long().argmax(1)


def routed_logits(
    heads: Sequence[Tensor], routes: Tensor, classes: Sequence[Sequence[int]]
) -> Tensor:
    """Return each image's logits from the head of its route, with −∞ for all other classes."""
    width = max(map(max, classes)) + 1
    scores = [
        spread(logits, columns, width) for logits, columns in zip(heads, classes, strict=True)
    ]
    return torch.stack(scores)[routes, torch.arange(routes.shape[0], device=routes.device)]
