"""ViT and DINOv2 repositories in the layout of the Transformers library, as timm models."""

import re
from functools import partial
from typing import Any

from timm.layers import SwiGLUPacked
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from cl_lightning.backbone.loading.flax_layout import join_qkv
from cl_lightning.backbone.loading.weights import Weights
from cl_lightning.core.errors import UserError, listing

MODEL_TYPES = ("vit", "dinov2", "dinov2_with_registers")

_RENAMES = (
    (r"^(vit|dinov2|dinov2_with_registers)\.", ""),
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^embeddings\.register_tokens", "reg_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^layernorm\.", "norm."),
    (r"^encoder\.layer\.", "blocks."),
    (r"\.layernorm_before\.", ".norm1."),
    (r"\.layernorm_after\.", ".norm2."),
    (r"\.attention\.attention\.", ".attn."),
    (r"\.attention\.output\.dense\.", ".attn.proj."),
    (r"\.(intermediate\.dense|mlp\.weights_in)\.", ".mlp.fc1."),
    (r"\.(output\.dense|mlp\.weights_out)\.", ".mlp.fc2."),
    (r"\.layer_scale(\d)\.lambda1", r".ls\1.gamma"),
)


def build_model(config: dict[str, Any], source: str) -> VisionTransformer:
    """Build the timm model that a Transformers `config.json` describes."""
    kind = config["model_type"]
    if kind not in MODEL_TYPES:
        raise UserError(
            f"The backbone '{source}' is a '{kind}' model, not a stack of plain ViT blocks. "
            f"These Transformers model types load: {listing(MODEL_TYPES)}."
        )
    if (activation := config.get("hidden_act", "gelu")) != "gelu":
        raise UserError(f"The backbone '{source}' uses '{activation}'; only 'gelu' is supported.")
    is_dinov2 = kind != "vit"
    width = config.get("hidden_size", 768)
    hidden = (
        int(width * config.get("mlp_ratio", 4))
        if is_dinov2
        else config.get("intermediate_size", 3072)
    )
    options: dict[str, Any] = {}
    if config.get("use_swiglu_ffn"):
        # Two thirds of the width, rounded up to a multiple of 8, for the gate and for the value.
        hidden = 2 * ((int(hidden * 2 / 3) + 7) // 8 * 8)
        options |= {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
    if kind == "dinov2_with_registers":
        options |= {"reg_tokens": config.get("num_register_tokens", 4), "no_embed_class": True}
    return VisionTransformer(
        img_size=config.get("image_size", 224),
        patch_size=config.get("patch_size", 16),
        num_classes=0,
        embed_dim=width,
        depth=config.get("num_hidden_layers", 12),
        num_heads=config.get("num_attention_heads", 12),
        # timm truncates width × ratio; the half keeps rounding from costing a unit.
        mlp_ratio=(hidden + 0.5) / width,
        qkv_bias=config.get("qkv_bias", True),
        init_values=1.0 if is_dinov2 else None,
        norm_layer=partial(
            nn.LayerNorm, eps=config.get("layer_norm_eps", 1e-6 if is_dinov2 else 1e-12)
        ),
        weight_init="skip",
        **options,
    )


def to_timm_names(weights: Weights) -> Weights:
    """Rename tensors and join Q, K and V. What is not understood stays, for `fill` to report."""
    renamed = {}
    for name, tensor in weights.items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    renamed = join_qkv(renamed)
    if {"reg_token", "cls_token", "pos_embed"} <= renamed.keys():
        # With registers timm keeps positions for patches only, so the class token absorbs its own.
        table = renamed["pos_embed"]
        renamed |= {"cls_token": renamed["cls_token"] + table[:, :1], "pos_embed": table[:, 1:]}
    return renamed
