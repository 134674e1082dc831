"""AdaPromptCL."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.callbacks.base import BoundaryCallback
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.settings import Blocks, Count, Positive, Range, Size
from cl_lightning.core.stage import Stage
from cl_lightning.core.task import Batch, Task
from cl_lightning.core.tensors import uniform
from cl_lightning.methods.adapromptcl.group_bank import WARM_ENTRY, GroupBank, representation
from cl_lightning.methods.adapromptcl.group_refinement import WARMUP, GroupRefinement
from cl_lightning.methods.adapromptcl.grouping import Group, assign, holding, main_epochs, without
from cl_lightning.methods.adapromptcl.plot import task_groups_png
from cl_lightning.methods.bases.head_method import HeadMethod
from cl_lightning.methods.bases.method import Callbacks, within
from cl_lightning.nn.attachments.block_modules import Tensors
from cl_lightning.nn.attachments.prefix import Prefix
from cl_lightning.nn.head import TrainMask
from cl_lightning.nn.routing.diagnostics import routing_diagnostics
from cl_lightning.nn.routing.keys import cosines, key_loss


class AdaPromptCL(HeadMethod):
    """Tasks whose warmed-up prompts lie close share one prompt, and are regrouped as more arrive.

    Kim et al., "One Size Fits All for Semantic Shifts: Adaptive Prompt Tuning for Continual
    Learning", ICML 2024.

    A task goes through four steps, and `grouping.py` holds the geometry of the middle two:

    1. The stage "warmup" trains a fresh prompt, whose mean is the task's representation s_t.
    2. Assignment puts the task into the nearest group that can take it, or into a new one.
    3. Refinement (`GroupRefinement`) reserves prompts for other plausible groupings, and adopts
       one that needs fewer groups.
    4. The stages "train" and "train_again" train the prompts of all sets that hold the task. The
       head starts again before each.

    Args:
        radius: R, the largest radius of a group. Two tasks merge if they are within 2R. It
            depends on the backbone and the warm-up: see docs/adapromptcl.md.
        gamma: γ. A neighbourhood's radius may be γR.
        blocks: The blocks that hold the prefixes, from 0.
        prompt_length: The rows of a key prefix, and of a value prefix.
        key_weight: λ, the weight of the key loss.
        warmup_epochs: E_w, the epochs that give a task its representation. Aim at 150 steps.
        epochs: The epochs of a new group, and the most that follow any warm-up.
        group_epochs: The epochs for each prompt that goes on from earlier tasks.
        head_epochs: The head starts again this many epochs before the end.
        callbacks: Changes to the boundary callback `refinement`; null switches it off.

    Examples:
        >>> method = AdaPromptCL("test_vit:random", radius=0.3, epochs=20)
        >>> task = Task(0, "pets", "class", (0, 1), ("cat", "dog"))
        >>> method.begin_task(task)
        >>> [stage.name for stage in method.stages(task)]
        ['warmup', 'train', 'train_again']
    """

    reads_queries = True
    #: P₀, from which every warm-up starts: the key prefixes and the value prefixes, [2, B, L, D].
    first_prompt: Tensor
    #: H, the task's head rows before its warm-up, and whether they have been saved.
    first_head: Tensor
    has_first_head: Tensor

    def __init__(
        self,
        backbone: str = "vit_base_patch16_224.sam_in1k",
        *,
        radius: Positive = 0.4,
        gamma: Annotated[float, Range(at_least=1)] = 1.5,
        blocks: Blocks = (0, 1, 2, 3, 4),
        prompt_length: Size = 8,
        key_weight: Positive = 1.0,
        warmup_epochs: Count = 20,
        epochs: int = 50,
        group_epochs: Count = 5,
        head_epochs: Count = 10,
        lr: float = 0.0125,
        head_lr: float | None = None,
        clip_norm: float | None = 1.0,
        train_mask: TrainMask = "task",
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(
            backbone,
            epochs=epochs,
            lr=lr,
            head_lr=head_lr,
            clip_norm=clip_norm,
            callbacks=callbacks,
            train_mask=train_mask,
        )
        self.radius = radius
        self.gamma = gamma
        self.key_weight = key_weight
        self.warmup_epochs = warmup_epochs
        self.group_epochs = group_epochs
        self.head_epochs = head_epochs
        self.prefix = Prefix(prompt_length, blocks=blocks)
        prompt = self.prefix.fresh(self.backbone)
        self.register_buffer("first_prompt", torch.stack([prompt["k"], prompt["v"]]))
        self.bank = GroupBank(prompt | {"key": torch.zeros(self.backbone.width)})

    @classmethod
    def default_callbacks(cls) -> dict[str, BoundaryCallback]:
        return {"refinement": GroupRefinement()}

    @torch.no_grad()
    def add_task(self, task: Task) -> None:
        super().add_task(task)
        bank = self.bank
        bank.representations = F.pad(bank.representations, (0, 0, 0, 1))
        bank.warm["k"].copy_(self.first_prompt[0])
        bank.warm["v"].copy_(self.first_prompt[1])
        bank.warm["key"].copy_(uniform(1, self.backbone.width))
        size = sum(rows.numel() for rows in self.head.parameters_of(task.classes))
        self.register_buffer("first_head", torch.zeros(size))
        self.register_buffer("has_first_head", torch.tensor(False))

    def predicts_during(self, stage: Stage) -> bool:
        return stage.name != WARMUP

    def stages(self, task: Task) -> list[Stage]:
        def stage(name: str, epochs: int, sets: Sequence[Group]) -> Stage:
            tuned: list[nn.Parameter] = []
            for tasks in sets:
                tuned += self.bank[tasks].values()
            return self.head_stage(name, epochs, tuned, partial(self.entry_loss, sets=sets), task)

        epochs_before, epochs_after = self._main_epochs()
        return [
            stage(WARMUP, self.warmup_epochs, [WARM_ENTRY]),
            stage("train", epochs_before, self.bank.grouping.trained),
            stage("train_again", epochs_after, self.bank.grouping.trained),
        ]

    def _main_epochs(self) -> tuple[int, int]:
        """Return the epochs before and after the head starts again."""
        epochs = main_epochs(self.bank.grouping, self.epochs, self.group_epochs)
        last = self.head_epochs if epochs > self.head_epochs else 0
        return epochs - last, last

    def entry_loss(self, batch: Batch, task: Task, sets: Sequence[Group]) -> Tensor:
        """Return CE − λ cos(q, k_e), [N], where each image draws its entry e from `sets`."""
        entries = self.bank.stacked(sets)
        chosen = torch.randint(len(sets), batch.labels.shape, device=self.device)
        features = self.prompted(batch.inputs, entries, chosen)
        cross_entropy = self.cross_entropy(features, batch, task)
        similarity = cosines(self.query(batch.inputs), entries["key"])
        return cross_entropy + self.key_weight * key_loss(similarity, chosen[:, None])

    def on_train_start(self) -> None:
        # Not in `on_task_start`, which runs ahead of callbacks that initialise the head.
        if not self.has_first_head:
            blocks = self.head.parameters_of(self.tasks[-1].classes)
            self.first_head.copy_(torch.cat([block.detach().flatten() for block in blocks]))
            self.has_first_head.fill_(True)

    def on_stage_end(self, boundary: Boundary, stage: str) -> None:
        if stage == WARMUP:
            self._assign(boundary)
            if boundary.task.index > 0:  # The first task trains no further, so it keeps its head.
                self._restart_head(boundary.task)
        elif stage == "train":
            _, epochs_after = self._main_epochs()
            if epochs_after:
                self._restart_head(boundary.task)

    def _restart_head(self, task: Task) -> None:
        """Set the task's head rows back to H."""
        blocks = self.head.parameters_of(task.classes)
        saved = self.first_head.split([block.numel() for block in blocks])
        for block, values in zip(blocks, saved, strict=True):
            block.copy_(values.view_as(block))

    def _assign(self, boundary: Boundary) -> None:
        """Turn the warmed-up prompt into s_t, and give the task a group and an entry."""
        bank = self.bank
        t = boundary.task.index
        bank.representations[t] = representation(torch.stack([bank.warm["k"], bank.warm["v"]]))
        s = bank.representations.cpu().double().numpy()
        decide = partial(assign, s=s, limit=self.radius, gamma=self.gamma)
        [bank.grouping] = boundary.map(decide, [bank.grouping], "assignment")
        group = holding(bank.grouping.groups, t)
        bank[group] = bank[without(group, t)]
        bank.keep([*bank.grouping.groups, *bank.grouping.reserved])
        distances = self.task_distances()[t]
        boundary.log(
            {f"grouping/distance_to/{old.name}": distances[old.index] for old in self.tasks[:t]}
        )

    def on_task_end(self, boundary: Boundary) -> None:
        boundary.log({f"grouping/{name}": size for name, size in self._bank_size().items()})

    def prompted(self, images: Tensor, entries: Tensors, chosen: Tensor) -> Tensor:
        """Return each image's feature under its chosen entry, [N, D]."""
        prefixes = {"k": entries["k"][chosen], "v": entries["v"][chosen]}
        return self.backbone.cached_per_image(images, self.prefix.per_image(prefixes))

    def routed(self, images: Tensor, task: Task | None) -> tuple[Tensor, Tensor]:
        """Return the features [N, D] and the active group of each image: by key, or the task's."""
        groups = self.bank.grouping.groups
        entries = self.bank.stacked(groups)
        if task is None:
            routes = cosines(self.query(images), entries["key"]).argmax(1)
        else:
            group = groups.index(holding(groups, task.index))
            routes = torch.full((images.shape[0],), group, device=images.device)
        return self.prompted(images, entries, routes), routes

    def features(self, images: Tensor) -> Tensor:
        return self.routed(images, None)[0]

    def task_features(self, images: Tensor, task: Task) -> Tensor:
        return self.routed(images, task)[0]

    def predict(self, images: Tensor, task: Task | str | None = None) -> Tensor:
        task = self.find_task(task)
        if task is None:
            return self(images)
        return within(self.head(self.task_features(images, task)), task)

    def trace(self, images: Tensor, task: Task | None = None) -> dict[str, Tensor]:
        features, routes = self.routed(images, task)
        return {"logits": within(self.head(features), task), "features": features, "routes": routes}

    def diagnose(self, trace: Mapping[str, Tensor], batch: Batch, task: Task) -> dict[str, Tensor]:
        if task.scenario == "task":
            return {}  # The task was given, so nothing was routed.
        groups = self.task_groups()
        return routing_diagnostics(trace["routes"], groups[task.index], max(groups) + 1)

    def task_groups(self) -> list[int]:
        groups = self.bank.grouping.groups
        return [groups.index(holding(groups, task.index)) for task in self.tasks]

    def task_distances(self) -> list[list[float]]:
        """Return ‖s_i − s_j‖ for all pairs of tasks."""
        s = self.bank.representations.cpu().double()
        return (s[:, None] - s).norm(dim=2).tolist()

    def diagnostics(self) -> dict[str, Any]:
        groups = []
        for group in self.bank.grouping.groups:
            groups.append([self.tasks[index].name for index in group])
        return self._bank_size() | {
            "groups": groups,
            "task_distances": self.task_distances(),
        }

    def pictures(self, example: Callable[[Task], Tensor | None]) -> dict[str, bytes]:
        names = [task.name for task in self.tasks]
        picture = task_groups_png(self.task_distances(), self.task_groups(), names, self.radius)
        return {"task_groups": picture}

    def _bank_size(self) -> dict[str, int]:
        size = sum(tensor.nbytes for tensor in self.bank.entries.parameters())
        return {"bank_entries": len(self.bank), "bank_bytes": size}
