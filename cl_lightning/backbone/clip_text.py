"""What S-liPrompts needs of CLIP beside its image tower, from the optional package open_clip."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_lightning.backbone.loading.repository import cache_first
from cl_lightning.backbone.vit import Backbone
from cl_lightning.core.errors import UserError, first_line


class ClipText(nn.Module):
    """CLIP's frozen text tower, its image projection and its temperature.

    Args:
        name: `MODEL:TAG` or `MODEL:FILE` of open_clip, `hf-hub:REPOSITORY`, or a folder.
        backbone: The image tower of the same CLIP.
    """

    def __init__(self, name: str, backbone: Backbone) -> None:
        super().__init__()
        try:
            import open_clip
        except ImportError as error:
            raise UserError(
                "CLIP's text tower needs open_clip: pip install 'cl-lightning[clip]'."
            ) from error
        folder = Path(name).expanduser()
        if folder.is_dir():
            model_name, tag = f"local-dir:{folder}", ""
        elif name.startswith("hf-hub:"):
            model_name, tag = name, ""
        else:
            model_name, _, tag = name.partition(":")
        # open_clip reports what the error below says, and its every step besides.
        logging.getLogger("open_clip").setLevel(logging.CRITICAL)
        try:
            with torch.random.fork_rng(devices=[]):
                clip = cache_first(
                    lambda: open_clip.create_model(model_name, tag or None, require_pretrained=True)
                )
            self.tokenizer = cache_first(lambda: open_clip.get_tokenizer(model_name))
        except Exception as error:  # Downloads raise the errors of several HTTP libraries.
            raise UserError(
                f"The CLIP model '{name}' could not be loaded ({first_line(error)}).\nCheck the "
                "name and the network, or give a folder with open_clip_config.json and its weights."
            ) from error
        ours, theirs = backbone.class_token, getattr(clip.visual, "class_embedding", None)
        # The tolerance allows for one of the two having been stored in half precision.
        if not (
            type(clip) is open_clip.CLIP
            and theirs is not None
            and theirs.shape == ours.shape
            and torch.allclose(theirs, ours, rtol=1e-2, atol=1e-4)
        ):
            raise UserError(f"The backbone '{backbone.name}' is not the image tower of '{name}'.")
        self.image_projection = clip.visual.proj
        del clip.visual
        self.clip = clip.requires_grad_(False)
        self.width: int = clip.token_embedding.embedding_dim
        self.embedding_width: int = self.image_projection.shape[1]

    def tokens(self, names: Sequence[str], context_length: int) -> Tensor:
        """Return [start, room for the context, name, full stop, end] for each class, [C, 77]."""
        texts = ["X " * context_length + name.replace("_", " ") + "." for name in names]
        for name, text in zip(names, texts, strict=True):
            if len(self.tokenizer.encode(text)) + 2 > self.clip.context_length:
                raise UserError(
                    f"The class name '{name}' and {context_length} context vectors do not fit into "
                    f"CLIP's {self.clip.context_length} tokens."
                )
        return self.tokenizer(texts)

    def class_vectors(self, names: Sequence[str], context: Tensor) -> Tensor:
        """Return w_c, [C, E], with `context` [M, width] in front of each name."""
        tokens = self.tokens(names, len(context)).to(context.device)

        def insert(module: nn.Module, inputs: object, words: Tensor) -> Tensor:
            shared = context.to(words.dtype).expand(len(words), -1, -1)
            return torch.cat([words[:, :1], shared, words[:, 1 + len(context) :]], dim=1)

        with self.clip.token_embedding.register_forward_hook(insert):
            return self.clip.encode_text(tokens)

    def logits(self, features: Tensor, class_vectors: Tensor) -> Tensor:
        """Return τ cos(z, w_c), [N, C], where z is the projection of `features` [N, D]."""
        # τ is about 100, which would magnify half precision's rounding of a cosine.
        with torch.autocast(features.device.type, enabled=False):
            z = F.normalize(features.float() @ self.image_projection, dim=1)
            return self.clip.logit_scale.exp() * z @ F.normalize(class_vectors.float(), dim=1).T
