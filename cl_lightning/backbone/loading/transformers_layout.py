"""Repositories in the layout of the Transformers library, as timm models."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from timm import data
from timm.layers import SwiGLUPacked
from timm.models.eva import Eva
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from cl_lightning.backbone.loading.flax_layout import join_qkv
from cl_lightning.backbone.loading.weights import Weights
from cl_lightning.core.errors import UserError, listing

_IMAGENET = data.IMAGENET_DEFAULT_MEAN, data.IMAGENET_DEFAULT_STD
_HALVES = data.IMAGENET_INCEPTION_MEAN, data.IMAGENET_INCEPTION_STD
#: For each model type: its usual means and deviations, and its defaults where not those of "vit".
_TYPES: dict[str, tuple[Sequence[Sequence[float]], dict[str, Any]]] = {
    "vit": (_HALVES, {}),
    "vit_mae": (_IMAGENET, {}),
    "dinov2": (_IMAGENET, {"layer_norm_eps": 1e-6}),
    "dinov2_with_registers": (_IMAGENET, {"layer_norm_eps": 1e-6, "num_register_tokens": 4}),
    "dinov3_vit": (
        _IMAGENET,
        {
            "layer_norm_eps": 1e-5,
            "hidden_size": 384,
            "intermediate_size": 1536,
            "num_attention_heads": 6,
        },
    ),
    "clip": (
        (data.OPENAI_CLIP_MEAN, data.OPENAI_CLIP_STD),
        {"layer_norm_eps": 1e-5, "hidden_act": "quick_gelu", "patch_size": 32},
    ),
    "siglip": (_HALVES, {"layer_norm_eps": 1e-6, "hidden_act": "gelu_pytorch_tanh"}),
}
_DEFAULTS: dict[str, Any] = {
    "image_size": 224,
    "patch_size": 16,
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-12,
}
_ACTIVATIONS = {
    "gelu": "gelu",
    "quick_gelu": "quick_gelu",
    "silu": "silu",
    "gelu_pytorch_tanh": "gelu_tanh",
}

#: What lies beside the image tower: the text tower, the projections, and MAE's decoder.
_OTHER_PARTS = re.compile(r"text_model\.|\w+_projection\.|logit_|decoder\.|.*\.position_ids$")
_RENAMES = (
    (r"^(vit|dinov2|dinov2_with_registers|vision_model|model)\.", ""),
    (r"^embeddings\.(cls_token|class_embedding)", "cls_token"),
    (r"^embeddings\.register_tokens", "reg_token"),
    (r"^embeddings\.position_embedding(s|\.weight)", "pos_embed"),
    (r"^embeddings\.patch_embeddings?(\.projection)?", "patch_embed.proj"),
    (r"^pre_layrnorm\.", "norm_pre."),
    (r"^(post_)?layernorm\.", "norm."),
    (r"^(encoder\.)?layers?\.", "blocks."),
    (r"\.layer(norm_before|_norm1)\.", ".norm1."),
    (r"\.layer(norm_after|_norm2)\.", ".norm2."),
    (r"\.self_attn\.q_proj\.", ".attn.query."),
    (r"\.self_attn\.k_proj\.", ".attn.key."),
    (r"\.self_attn\.v_proj\.", ".attn.value."),
    (r"\.attention\.attention\.", ".attn."),
    (r"\.(attention\.output\.dense|self_attn\.out_proj|attention\.o_proj)\.", ".attn.proj."),
    (r"\.attention\.([qkv]_proj)\.", r".attn.\1."),
    (r"\.(intermediate\.dense|mlp\.weights_in|mlp\.up_proj)\.", ".mlp.fc1."),
    (r"\.(output\.dense|mlp\.weights_out|mlp\.down_proj)\.", ".mlp.fc2."),
    (r"\.mlp\.gate_proj\.", ".mlp.fc1_g."),
    (r"\.layer_scale(\d)\.lambda1", r".ls\1.gamma"),
    (r"^head\.probe", "attn_pool.latent"),
    (r"^head\.attention\.out_proj\.", "attn_pool.proj."),
    (r"^head\.attention\.in_proj_", "attn_pool.qkv."),
    (r"^head\.layernorm\.", "attn_pool.norm."),
    (r"^head\.mlp\.", "attn_pool.mlp."),
)


def model_type(config: dict[str, Any], source: str) -> str:
    """Return the key of `_TYPES` that a Transformers `config.json` has."""
    kind = str(config["model_type"]).removesuffix("_vision_model")
    if kind not in _TYPES:
        raise UserError(
            f"The backbone '{source}' is a '{kind}' model, not a stack of plain ViT blocks. "
            f"These Transformers model types load: {listing(_TYPES, limit=len(_TYPES))}."
        )
    return kind


def usual_normalization(config: dict[str, Any], source: str) -> Sequence[Sequence[float]]:
    """Return the channels' means and deviations, for a repository that does not state them."""
    return _TYPES[model_type(config, source)][0]


def build_model(config: dict[str, Any], source: str) -> VisionTransformer | Eva:
    """Build the timm model that a Transformers `config.json` describes."""
    kind = model_type(config, source)
    config = _DEFAULTS | _TYPES[kind][1] | (config.get("vision_config") or config)
    activation, allowed = config["hidden_act"], list(_ACTIVATIONS)
    if kind == "dinov3_vit":
        allowed = ["silu" if config.get("use_gated_mlp") else "gelu"]
    if activation not in allowed:
        raise UserError(f"The backbone '{source}' uses '{activation}', not {listing(allowed)}.")
    width, hidden = config["hidden_size"], config["intermediate_size"]
    options: dict[str, Any] = {
        "img_size": config["image_size"],
        "patch_size": config["patch_size"],
        "num_classes": 0,
        "embed_dim": width,
        "depth": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "qkv_bias": config.get("qkv_bias", config.get("query_bias", True)),
        "init_values": 1.0 if kind.startswith("dino") else None,
        "norm_layer": partial(nn.LayerNorm, eps=config["layer_norm_eps"]),
    }
    if kind == "dinov3_vit":
        return Eva(mlp_ratio=_ratio(hidden, width), **options, **_dinov3(config))
    options |= {"act_layer": _ACTIVATIONS[activation], "weight_init": "skip"}
    if kind.startswith("dinov2"):
        hidden = int(width * config.get("mlp_ratio", 4))
    if config.get("use_swiglu_ffn"):
        # Two thirds of the width, rounded up to a multiple of 8, for the gate and for the value.
        hidden = 2 * ((int(hidden * 2 / 3) + 7) // 8 * 8)
        options |= {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
    if kind == "dinov2_with_registers":
        options |= {"reg_tokens": config.get("num_register_tokens"), "no_embed_class": True}
    elif kind == "clip":
        options |= {"pre_norm": True}
    elif kind == "siglip":
        options |= {"class_token": False, "global_pool": "map"}
    return VisionTransformer(mlp_ratio=_ratio(hidden, width), **options)


def _ratio(hidden: int, width: int) -> float:
    """timm truncates width × ratio; the half keeps rounding from costing a unit."""
    return (hidden + 0.5) / width


def _dinov3(config: dict[str, Any]) -> dict[str, Any]:
    return {
        "global_pool": "token",
        "num_reg_tokens": config.get("num_register_tokens", 0),
        "qkv_fused": False,
        "swiglu_mlp": config.get("use_gated_mlp", False),
        "swiglu_align_to": 1,
        "dynamic_img_size": True,
        "use_abs_pos_emb": False,
        "use_rot_pos_emb": True,
        "rope_type": "dinov3",
        "rope_temperature": config.get("rope_theta", 100.0),
        "rope_rotate_half": True,
    }


def to_timm_names(weights: Weights, model: nn.Module) -> Weights:
    """Give tensors the model's names and shapes. What is not understood stays, for `fill`."""
    renames = list(_RENAMES)
    if isinstance(model, Eva):
        renames.append((r"\.ls(\d)\.gamma", r".gamma_\1"))
        if any("gate_proj" in name for name in weights):
            renames.append((r"\.fc1\.", ".fc1_x."))
    renamed = {}
    for name, tensor in weights.items():
        if tensor.numel() and not _OTHER_PARTS.match(name):
            for pattern, replacement in renames:
                name = re.sub(pattern, replacement, name)
            renamed[name] = tensor
    renamed = join_qkv(renamed)
    for name in renamed.keys() & {"cls_token", "pos_embed"}:
        renamed[name] = renamed[name].reshape(1, -1, renamed[name].shape[-1])
    for part in ("weight", "bias"):
        joined = renamed.pop(f"attn_pool.qkv.{part}", None)
        if joined is not None:
            query, rest = joined.tensor_split([len(joined) // 3])
            renamed |= {f"attn_pool.q.{part}": query, f"attn_pool.kv.{part}": rest}
    if {"reg_token", "cls_token", "pos_embed"} <= renamed.keys():
        # With registers timm keeps positions for patches only, so the class token absorbs its row.
        table = renamed["pos_embed"]
        renamed |= {"cls_token": renamed["cls_token"] + table[:, :1], "pos_embed": table[:, 1:]}
    return renamed
