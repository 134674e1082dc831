"""A timm model that is no plain ViT, such as a ResNet or a Swin. It gives only its feature."""

from collections.abc import Sequence
from typing import Any, NoReturn, Self

from torch import Tensor, nn

from cl_lightning.backbone.attachment import NOTHING, Attachment
from cl_lightning.backbone.vit import Backbone
from cl_lightning.core.errors import UserError
from cl_lightning.core.tensors import hash_tensors

#: The work of one image is counted as that of a ViT with patches of this side.
_USUAL_PATCH = 16


class OpaqueBackbone(Backbone):
    """Serves the methods that read a frozen feature. All that concerns blocks is refused.

    Args:
        model: It is kept under `vit`, as a ViT is.
        why_not_plain: How it differs from a plain ViT, for the refusal.
    """

    has_plain_blocks = False

    def __init__(
        self, model: Any, name: str, mean: Sequence[float], std: Sequence[float], why_not_plain: str
    ) -> None:
        nn.Module.__init__(self)
        model.reset_classifier(0)
        self.vit = model.requires_grad_(False)
        self.name = name
        self.weights_hash = hash_tensors(model.state_dict())
        self.width = model.head_hidden_size
        self.classifier = None
        self.position_span = 1.0
        self._why_not_plain = why_not_plain
        self._image_size: int = model.pretrained_cfg.get("input_size", (224,))[-1]
        stem: Any = getattr(model, "patch_embed", None)
        if hasattr(model, "set_input_size") and hasattr(stem, "img_size"):
            # Older timm leaves the config as it is when a model is built for another size.
            self._image_size = stem.img_size[-1]
        self._resized = self._noisy = False
        self.set_normalization(mean, std)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """Keep the model itself in eval mode, or training would move its batch statistics."""
        super().train(mode)
        self.vit.eval()
        return self

    @property
    def image_size(self) -> int:
        return self._image_size

    @property
    def num_tokens(self) -> int:
        return (self.image_size // _USUAL_PATCH) ** 2 + 1

    def set_image_size(self, size: int, position_span: float = 1.0) -> None:
        if position_span != 1:
            raise UserError(f"{self.name} is no plain ViT, so data.position_span must be 1.")
        if size != self.image_size and hasattr(self.vit, "set_input_size"):
            self.vit.set_input_size(img_size=(size, size))
            self.vit.requires_grad_(False).eval()
        self._image_size = size

    def raw_class_token(self, images: Tensor, attachment: Attachment = NOTHING) -> Tensor:
        """Return the model's pooled feature, which stands for a class token, [N, D]."""
        if attachment is not NOTHING:
            self._refuse()
        if self._can_look_up(images):
            return self.execution.class_tokens(self, images)
        return self.vit((images - self.mean) / self.std)

    def pool(self, tokens: Tensor) -> Tensor:
        return tokens.mean(1)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UserError(
            f"This method needs a stack of plain ViT blocks, and '{self.name}' is none: "
            f"{self._why_not_plain}. Use a ViT, DeiT, DINO, CLIP, MAE, SigLIP or EVA-02 model, or "
            "a method that reads only the frozen feature."
        )

    input_norm = linear_shape = tunable = set_training_noise = _run = _refuse
    depth = num_heads = property(_refuse)
    grid_side = patch_side = final_norm = property(_refuse)
    class_token = class_position = pools_patches = property(_refuse)
