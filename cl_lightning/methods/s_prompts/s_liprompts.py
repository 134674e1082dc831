"""S-liPrompts: S-Prompts on CLIP."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.backbone.clip_text import ClipText
from cl_lightning.core.boundary import Boundary
from cl_lightning.core.settings import Count, NonNegative, Positive, Size
from cl_lightning.core.task import Batch, Task, class_names_of
from cl_lightning.methods.bases.method import Callbacks
from cl_lightning.methods.s_prompts.base import OptimizerName, SPrompts
from cl_lightning.nn.head import local_labels, routed_logits
from cl_lightning.nn.routing.centres import Distance


class SliPrompts(SPrompts):
    """S-liPrompts: on CLIP, each domain's classifier is a learned context for the class names.

    Wang et al., "S-Prompts Learning with Pre-trained Transformers: An Occam's Razor for Domain
    Incremental Learning", NeurIPS 2022. It needs the extra `cl-lightning[clip]`.

    Args:
        backbone: CLIP's image tower, named like any other backbone.
        clip: The whole model, for its text tower: `MODEL:TAG` or `MODEL:FILE` of open_clip,
            `hf-hub:REPOSITORY`, or a folder.
        context_length: The learned vectors in front of each class name.
    """

    scenarios = ("domain",)

    def __init__(
        self,
        backbone: str = "vit_base_patch16_clip_quickgelu_224.openai",
        *,
        clip: str = "ViT-B-16-quickgelu:openai",
        context_length: Size = 16,
        prompt_length: Size = 10,
        num_centres: Size = 5,
        distance: Distance = "l1",
        augment_centres: bool = True,
        epochs: Count = 20,
        lr: Positive = 0.01,
        first_epochs: Count | None = None,
        first_lr: Positive | None = None,
        optimizer: OptimizerName = "sgd",
        weight_decay: tuple[NonNegative, NonNegative] = (5e-4, 2e-4),
        clip_norm: Positive | None = None,
        callbacks: Callbacks | None = None,
    ) -> None:
        super().__init__(
            backbone,
            prompt_length=prompt_length,
            num_centres=num_centres,
            distance=distance,
            augment_centres=augment_centres,
            epochs=epochs,
            lr=lr,
            first_epochs=first_epochs,
            first_lr=first_lr,
            optimizer=optimizer,
            weight_decay=weight_decay,
            clip_norm=clip_norm,
            callbacks=callbacks,
        )
        self.text, self.context_length = ClipText(clip, self.backbone), context_length
        self.contexts = nn.ParameterList()
        #: w_c of each finished domain.
        self.class_vectors = nn.ParameterList()
        self.centres = torch.zeros(0, self.centres.shape[1], self.text.embedding_width)

    def check_tasks(self, tasks: Sequence[Task]) -> None:
        super().check_tasks(tasks)
        self.text.tokens(class_names_of(tasks), self.context_length)

    def add_task(self, task: Task) -> None:
        super().add_task(task)
        self.contexts.append(0.02 * torch.randn(self.context_length, self.text.width))
        self.class_vectors.append(torch.zeros(len(task.classes), self.text.embedding_width))

    def classifier_parameters(self, task: Task) -> list[nn.Parameter]:
        return [self.contexts[task.index]]

    def encode_classes(self, task: Task) -> Tensor:
        """Return w_c for the task's classes, [C, E]."""
        return self.text.class_vectors(task.class_names, self.contexts[task.index])

    def loss(self, batch: Batch, task: Task) -> Tensor:
        logits = self.text.logits(self.task_features(batch.inputs, task), self.encode_classes(task))
        return F.cross_entropy(logits, local_labels(batch.labels, task.classes), reduction="none")

    def on_task_end(self, boundary: Boundary) -> None:
        super().on_task_end(boundary)
        self.class_vectors[boundary.task.index].copy_(self.encode_classes(boundary.task))

    def query(self, images: Tensor) -> Tensor:
        return F.normalize((self.backbone(images) @ self.text.image_projection).float(), dim=1)

    def classify(self, features: Tensor, routes: Tensor) -> Tensor:
        heads = [self.text.logits(features, vectors) for vectors in self.class_vectors]
        return routed_logits(heads, routes, [task.classes for task in self.tasks])

    def learned_state(self) -> dict[str, Tensor]:
        state = super().learned_state()
        return {name: tensor for name, tensor in state.items() if not name.startswith("text.")}

    def load_learned_state(self, state: Mapping[str, Tensor]) -> None:
        super().load_learned_state({**self.text.state_dict(prefix="text."), **state})
