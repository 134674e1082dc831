"""EvoPrompt's incremental fusion of the working memory into the reference memory."""

import logging
from typing import Literal, Protocol

import torch
from torch import Tensor

from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.settings import Share
from cl_lightning.core.task import Task
from cl_lightning.methods.evoprompt import fusion
from cl_lightning.methods.evoprompt.memory import PromptMemory

logger = logging.getLogger(__name__)

AttributionFilter = Literal["inference", "released", "all"]


class HasPromptMemory(Protocol):
    memory: PromptMemory

    def query(self, images: Tensor) -> Tensor: ...

    def row_logits(self, images: Tensor, queries: Tensor) -> Tensor: ...

    def class_logits(self, row_logits: Tensor) -> Tensor: ...


class PromptFusion(BoundaryCallback):
    """Aligns the trained prompt memory with its state before the task, and merges the two.

    Kurniawan et al., "Evolving Parameterized Prompt Memory for Continual Learning", AAAI 2024.

    Args:
        align: Match nodes by optimal transport before merging.
        attribution: Weight each node by its activations. If off, every node gets `alpha`.
        alpha: The weight of the trained memory, for a node that old and new tasks use alike.
        attribution_filter: The images that attribution averages over. "inference": those
            classified correctly. "released": those whose label is the best raw head row, as in
            the authors' code. "all": every image, which saves a prompted pass.
    """

    needs = HasPromptMemory
    reference_keys: Tensor
    reference_values: Tensor
    #: The global attribution G: each node's largest over all tasks, [B, H] and [B, L·D].
    key_attribution: Tensor
    value_attribution: Tensor

    def __init__(
        self,
        align: bool = True,
        attribution: bool = True,
        alpha: Share = 0.5,
        attribution_filter: AttributionFilter = "inference",
    ) -> None:
        super().__init__()
        self.align = align
        self.attribution = attribution
        self.alpha = alpha
        self.attribution_filter = attribution_filter

    def add_task(self, method: HasPromptMemory, task: Task) -> None:
        if task.index == 0:
            keys, values = method.memory.keys, method.memory.values
            self.register_buffer("reference_keys", torch.zeros(keys.shape))
            self.register_buffer("reference_values", torch.zeros(values.shape))
            self.register_buffer("key_attribution", torch.zeros(keys.shape[:2]))
            self.register_buffer("value_attribution", torch.zeros(values.shape[:2]))

    def on_task_start(self, method: HasPromptMemory, boundary: Boundary) -> None:
        self.reference_keys.copy_(method.memory.keys)
        self.reference_values.copy_(method.memory.values)

    def on_task_end(self, method: HasPromptMemory, boundary: Boundary) -> None:
        totals = (self.key_attribution, self.value_attribution)
        # Attributions that stay zero give λ = α for every row.
        attributions = self._attribute(method, boundary) if self.attribution else totals
        memory = (method.memory.keys, method.memory.values)
        if boundary.task.index == 0:
            for total, attribution in zip(totals, attributions, strict=True):
                total.copy_(attribution)
            return

        def merge(block: int) -> fusion.Nodes:
            working, reference = (
                fusion.Nodes(*(tensor[block].detach().cpu() for tensor in tensors))
                for tensors in (
                    (*memory, *attributions),
                    (self.reference_keys, self.reference_values, *totals),
                )
            )
            if self.align:
                working = fusion.align(working, reference)
            return fusion.fuse(working, reference, self.alpha)

        blocks = boundary.map(merge, range(len(memory[0])), "fusion", threaded=True)
        for block, fused in enumerate(blocks):
            for target, result in zip((*memory, *totals), fused, strict=True):
                target[block].copy_(result)

    def _attribute(self, method: HasPromptMemory, boundary: Boundary) -> tuple[Tensor, Tensor]:
        """Return the means of h and of ReLU(o) over the images that pass the filter."""
        sizes = [self.key_attribution.shape[1], self.value_attribution.shape[1]]
        # Row 0 sums over the images that pass, row 1 over all.
        sums = torch.zeros(2, len(self.key_attribution), sum(sizes), dtype=torch.float64)
        counts = torch.zeros(2, dtype=torch.int64)
        for batch in boundary.batches("attribution"):
            queries = method.query(batch.inputs)
            activations = torch.cat(method.memory.activations(queries), dim=2).relu().cpu().double()
            passed = self._passes(method, batch.inputs, queries, batch.labels).cpu()
            sums += torch.stack([activations[passed].sum(0), activations.sum(0)])
            counts += torch.tensor([int(passed.sum()), len(passed)])
        sums, counts = boundary.sum(sums), boundary.sum(counts)
        boundary.log({"fusion/attribution_share": float(counts[0] / counts[1])})
        if not counts[0]:
            logger.warning("No training image is classified correctly; attribution uses them all.")
        row = 0 if counts[0] else 1
        keys, values = (sums[row] / counts[row]).float().split(sizes, dim=1)
        return keys, values

    def _passes(
        self, method: HasPromptMemory, images: Tensor, queries: Tensor, labels: Tensor
    ) -> Tensor:
        if self.attribution_filter == "all":
            return torch.ones_like(labels, dtype=torch.bool)
        logits = method.row_logits(images, queries)
        if self.attribution_filter == "inference":
            logits = method.class_logits(logits)
        return logits.argmax(1) == labels
