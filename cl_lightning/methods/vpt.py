"""Visual prompt tuning, as a continual baseline."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from cl_lightning.backbone.attachment import Attachment
from cl_lightning.core.errors import check_range
from cl_lightning.core.settings import Size
from cl_lightning.core.task import Task
from cl_lightning.core.tensors import uniform
from cl_lightning.methods.bases.head_method import HeadMethod
from cl_lightning.methods.bases.method import Callbacks
from cl_lightning.nn.attachments.prefix import Prefix
from cl_lightning.nn.attachments.prompt_tokens import InputTokens, append_prompts
from cl_lightning.nn.head import TrainMask

Form = Literal["prefix", "shallow", "deep"]


@dataclass(frozen=True)
class ReplacedPrompts(Attachment):
    """Gives block b the tokens `prompts[b]` of [B, L, D], in place of those of the block before."""

    prompts: Tensor

    def tokens(self, block: int, tokens: Tensor) -> Tensor:
        without_prompts = tokens[:, : -self.prompts.shape[1]] if block else tokens
        return append_prompts(without_prompts, self.prompts[block][None])


class VPT(HeadMethod):
    """One prompt for the whole stream, which every task trains in turn.

    Jia et al., "Visual Prompt Tuning", ECCV 2022, as a baseline of Kim et al., ICML 2024.

    Args:
        form: "prefix": rows that join the keys and values of `blocks`. "shallow": tokens in front
            of the first block. "deep": new tokens in every block.
        prompt_length: The rows of a prefix, or the tokens. If null, 8 rows or 10 tokens.
        blocks: The blocks that hold a prefix, from 0.
    """

    def __init__(
        self,
        backbone: str = "vit_base_patch16_224.sam_in1k",
        *,
        form: Form = "prefix",
        prompt_length: Size | None = None,
        blocks: tuple[int, ...] = (0, 1, 2, 3, 4),
        epochs: int = 5,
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
        self.form = form
        width = self.backbone.width
        self.prefix = Prefix(prompt_length or 8, blocks=blocks)
        if form == "prefix":
            check_range("the number of blocks", len(blocks), at_least=1)
            prompt = self.prefix.fresh(self.backbone)
        else:
            depth = self.backbone.depth if form == "deep" else 1
            bound = (6 / (3 * self.backbone.patch_side**2 + width)) ** 0.5
            prompt = {"tokens": uniform(bound, depth, prompt_length or 10, width)}
        self.prompt = nn.ParameterDict(prompt)

    def tuned(self, task: Task) -> list[nn.Parameter]:
        return list(self.prompt.parameters())

    def attachment(self) -> Attachment:
        if self.form == "prefix":
            return self.prefix.using(dict(self.prompt.items()))
        tokens = self.prompt["tokens"]
        return ReplacedPrompts(tokens) if self.form == "deep" else InputTokens(tokens)

    def features(self, images: Tensor) -> Tensor:
        return self.backbone(images, self.attachment())
