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
    #: The reference memory: K and V as they were before the task.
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
        if self.attribution:
            key_attribution, value_attribution = self._task_attribution(method, boundary)
        else:  # Attributions that stay zero give λ = α for every row.
            key_attribution, value_attribution = self.key_attribution, self.value_attribution
        if boundary.task.index == 0:  # There is nothing to fuse with yet, and G = A.
            self.key_attribution.copy_(key_attribution)
            self.value_attribution.copy_(value_attribution)
            return

        memory = method.memory
        working = fusion.Nodes(memory.keys, memory.values, key_attribution, value_attribution)
        reference = fusion.Nodes(
            self.reference_keys, self.reference_values, self.key_attribution, self.value_attribution
        )

        def fuse_block(block: int) -> fusion.Nodes:
            working_nodes, reference_nodes = working.of_block(block), reference.of_block(block)
            if self.align:
                working_nodes = fusion.align(working_nodes, reference_nodes)
            return fusion.fuse(working_nodes, reference_nodes, self.alpha)

        blocks = range(len(memory.keys))
        for block, fused in enumerate(boundary.map(fuse_block, blocks, "fusion", threaded=True)):
            memory.keys[block].copy_(fused.keys)
            memory.values[block].copy_(fused.values)
            self.key_attribution[block].copy_(fused.key_attribution)
            self.value_attribution[block].copy_(fused.value_attribution)

    def _task_attribution(
        self, method: HasPromptMemory, boundary: Boundary
    ) -> tuple[Tensor, Tensor]:
        """Return Aᴷ = mean h, [B, H], and Aⱽ = mean ReLU(o), [B, L·D], over the filtered images."""
        num_blocks, num_keys = self.key_attribution.shape
        num_values = self.value_attribution.shape[1]
        sum_passed = torch.zeros(num_blocks, num_keys + num_values, dtype=torch.float64)
        sum_all = torch.zeros_like(sum_passed)
        counts = torch.zeros(2, dtype=torch.int64)
        for batch in boundary.batches("attribution"):
            queries = method.query(batch.inputs)
            activations = torch.cat(method.memory.activations(queries), dim=2).relu().cpu().double()
            passed = self._passes_filter(method, batch.inputs, queries, batch.labels).cpu()
            sum_passed += activations[passed].sum(0)
            sum_all += activations.sum(0)
            counts += torch.tensor([int(passed.sum()), len(passed)])
        num_passed, num_images = boundary.sum(counts)
        boundary.log({"fusion/attribution_share": float(num_passed / num_images)})
        if num_passed > 0:
            means = boundary.sum(sum_passed) / num_passed
        else:
            logger.warning("No training image is classified correctly; attribution uses them all.")
            means = boundary.sum(sum_all) / num_images
        of_keys, of_values = means.float().split([num_keys, num_values], dim=1)
        return of_keys, of_values

    def _passes_filter(
        self, method: HasPromptMemory, images: Tensor, queries: Tensor, labels: Tensor
    ) -> Tensor:
        if self.attribution_filter == "all":
            return torch.ones_like(labels, dtype=torch.bool)
        logits = method.row_logits(images, queries)
        if self.attribution_filter == "inference":
            logits = method.class_logits(logits)
        return logits.argmax(1) == labels
