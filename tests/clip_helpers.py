"""A tiny random CLIP, as a folder in open_clip's layout."""

import json

import open_clip
import safetensors.torch
import torch

CONFIG = {
    "embed_dim": 16,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 16, "patch_size": 4, "width": 32, "head_width": 16, "layers": 2},
    "text_cfg": {"context_length": 24, "width": 32, "heads": 2, "layers": 2},
}


def write_tiny_clip(folder, vit=None):
    """With `vit`, the CLIP gets that ViT's class token, and so passes for its other half."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        clip = open_clip.CLIP(**CONFIG).eval()
        weights = clip.state_dict()
        # At CLIP's own scale, the end token would hardly read the class's name.
        for name, tensor in weights.items():
            if name.startswith("transformer.") and tensor.ndim == 2:
                tensor.normal_(std=tensor.shape[1] ** -0.5)
        weights["token_embedding.weight"].normal_(std=0.1)
    if vit:
        token = safetensors.torch.load_file(vit / "model.safetensors")["cls_token"]
        weights["visual.class_embedding"].copy_(token.flatten())
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(weights, folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": CONFIG}))
    return clip
