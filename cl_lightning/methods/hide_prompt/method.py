"""HiDe-Prompt, over prompts, LoRA, adapters or FiLM."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Literal

from torch import Tensor

from cl_lightning.backbone.attachment import Attachment
from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.callbacks.classifier_alignment import ClassifierAlignment
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.errors import UserError
from cl_lightning.core.recipe import Recipe, Schedule
from cl_lightning.core.settings import (
    Blocks,
    Count,
    Fraction,
    NonNegative,
    Positive,
    Size,
    Whole,
)
from cl_lightning.core.task import Batch, Task
from cl_lightning.methods.bases.method import Callbacks
from cl_lightning.methods.bases.routed import RoutedMethod
from cl_lightning.methods.hide_prompt import within_task
from cl_lightning.methods.hide_prompt.task_inference import TaskInference
from cl_lightning.nn.attachments.block_modules import BlockModule, FiLM, Tensors, for_all_images
from cl_lightning.nn.attachments.bottleneck import Bottleneck
from cl_lightning.nn.attachments.low_rank import LowRank
from cl_lightning.nn.attachments.prefix import Prefix

logger = logging.getLogger(__name__)

ModuleKind = Literal["prompt", "lora", "adapter", "film"]
#: Each kind, given its size.
KINDS: dict[ModuleKind, Callable[[int], BlockModule]] = {
    "prompt": Prefix,
    "lora": lambda rank: LowRank(rank, ("k", "v"), scale=1 / rank, init="rank"),
    "adapter": lambda size: Bottleneck(size, "attention", init="size"),
    "film": lambda _: FiLM(),
}


class HiDePrompt(RoutedMethod):
    """A prompt for each task, a router that finds the task, and a head aligned over all tasks.

    Wang et al., "Hierarchical Decomposition of Prompt-Based Continual Learning", NeurIPS 2023.

    The paper splits the problem into three parts:

    1. Within-task prediction (WTP) trains the task's prompt. That is this class.
    2. Task-identity inference (TII) trains the router. That is the callback `tii`, a
       `TaskInference`. Without it, learned keys route as in S-Prompt++.
    3. Task-adaptive prediction (TAP) retrains the head on all classes so far. That is the
       callback `tap`, a `ClassifierAlignment`.

    Args:
        module: What each task adds to the backbone.
        module_size: The length L of a key or value prefix, or the rank ρ of LoRA or an adapter.
        blocks: The blocks that hold the module, from 0.
        ensemble: Start a task's module from the previous one, and mix it with all earlier ones.
        alpha: The weight of the earlier modules in that mix.
        contrastive_weight: λ, the weight of the contrastive regulariser (CR).
        contrastive_tau: Its temperature τ.
        contrastive_group_size: The most images that CR contrasts with each other.
        key_weight: The weight of the key loss, if `tii` is switched off.
        epochs: Epochs of WTP per task.
        lr: Adam's learning rate for the module.
        head_lr: The head's learning rate. If null, `lr`.
        schedule: How both rates fall within a task. "step" divides by 10 every 30 epochs.
        warmup_epochs: Epochs in which both rates rise from 1e-6.
        callbacks: Changes to the boundary callbacks `tii` and `tap`; null switches one off.

    Examples:
        HiDe-LoRA, with one Gaussian for each class:

        >>> alignment = ClassifierAlignment(statistics="variance")
        >>> method = HiDePrompt("test_vit:random", module="lora", callbacks={"tap": alignment})
        >>> list(method.callbacks)
        ['tii', 'tap']
    """

    scenarios = ("class", "task")

    def __init__(
        self,
        backbone: str = "sup-21k",
        *,
        module: ModuleKind = "prompt",
        module_size: Size = 5,
        blocks: Blocks = (0, 1, 2, 3, 4),
        ensemble: bool = True,
        alpha: Fraction = 0.01,
        contrastive_weight: NonNegative = 0.1,
        contrastive_tau: Positive = 0.8,
        contrastive_group_size: Count = 24,
        key_weight: float = 1.0,
        epochs: int = 50,
        lr: float = 2.8125e-3,
        head_lr: float | None = 2.8125e-4,
        schedule: Literal["constant", "step", "cosine"] = "step",
        warmup_epochs: Whole = 0,
        clip_norm: float | None = 1.0,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(
            backbone,
            key_weight=key_weight,
            epochs=epochs,
            lr=lr,
            head_lr=head_lr,
            clip_norm=clip_norm,
            callbacks=callbacks,
        )
        self.backbone.check_blocks("blocks", blocks)
        if contrastive_weight and self.alignment is None:
            raise UserError(
                "The contrastive regulariser reads the class means that the callback 'tap' keeps. "
                "Set model.contrastive_weight to 0, or keep that callback with epochs 0."
            )
        if warmup_epochs >= epochs:
            logger.warning("warmup_epochs is %d, so training ends within warm-up.", warmup_epochs)
        self.module = module
        self.kind = replace(KINDS[module](module_size), blocks=blocks)
        self.ensemble = ensemble
        self.alpha = alpha if ensemble else 0.0
        self.contrastive_weight = contrastive_weight
        self.contrastive_tau = contrastive_tau
        self.contrastive_group_size = contrastive_group_size
        self.schedule = schedule
        self.warmup_epochs = warmup_epochs

    @classmethod
    def default_callbacks(cls) -> dict[str, BoundaryCallback]:
        return {"tii": TaskInference(), "tap": ClassifierAlignment()}

    @property
    def alignment(self) -> ClassifierAlignment | None:
        """The callback that does TAP, if there is one. It keeps the old classes' means."""
        for callback in self.boundary_callbacks:
            if isinstance(callback, ClassifierAlignment):
                return callback
        return None

    def default_recipe(self, task: Task) -> Recipe:
        schedule = Schedule(self.schedule, self.warmup_epochs, min_lr=1e-5, lag=1)
        return replace(super().default_recipe(task), schedule=schedule)

    def initial_module(self, task: Task) -> Mapping[str, Tensor]:
        if self.ensemble and task.index:
            return self.task_modules[task.index - 1]
        return self.kind.fresh(self.backbone)

    def attachment(self, modules: Tensors) -> Attachment:
        return self.kind.per_image(modules)

    def mixed_module(self) -> Tensors:
        """Return P_t: the newest module, mixed with the stored ones."""
        return {
            name: within_task.ensemble(of_all_tasks, self.alpha)
            for name, of_all_tasks in self.task_modules.stacked().items()
        }

    def on_train_start(self) -> None:
        # Picking the filled slots waits for the device, so it is not done in each step.
        if self.alignment is not None:
            self._anchors = self.alignment.statistics.centroids()

    def loss(self, batch: Batch, task: Task) -> Tensor:
        """Return WTP's objective, CE(g(h(x; P_t)), y) + λ L_CR, [N]."""
        # Prompts train inside the mix. The other kinds are mixed only when the task ends.
        module = self.mixed_module() if self.module == "prompt" else self.task_modules[task.index]
        features = self.backbone(batch.inputs, self.attachment(for_all_images(module)))
        loss = self.cross_entropy(features, batch, task) + self.key_loss(batch.inputs, task)
        if self.alignment is None or not self.contrastive_weight:
            return loss
        contrastive = within_task.grouped_contrastive_loss(
            features, self._anchors, self.contrastive_tau, self.contrastive_group_size
        )
        # It depends on the features' scale, and can underflow to exactly 0.
        self.log("train/contrastive", contrastive.detach().mean())
        return loss + self.contrastive_weight * contrastive

    def on_task_end(self, boundary: Boundary) -> None:
        """Store the mix P_t in place of the trained e_t. Later tasks never mix it again."""
        stored = self.task_modules[boundary.task.index]
        for name, tensor in self.mixed_module().items():
            stored[name].copy_(tensor)
