"""A tiny ViT, and image folders that it can separate."""

import colorsys
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch
from PIL import Image

IMAGE_SIZE = 16
CLASSES = 6
DEPTH = 6

_ARCHITECTURE = "vit_tiny_patch16_224"
_SHAPE = {"img_size": IMAGE_SIZE, "patch_size": 4, "embed_dim": 32, "num_heads": 2}


def write_tiny_vit(folder: Path, seed: int = 0, depth: int = DEPTH) -> Path:
    """Write a random ViT of width 32, as a folder in timm's layout."""
    generator = torch.Generator().manual_seed(seed)
    shape = _SHAPE | {"depth": depth}
    weights = timm.create_model(_ARCHITECTURE, **shape).state_dict()  # type: ignore[arg-type]
    for tensor in weights.values():
        # timm's own scale is so small at this width that the class token would ignore the image.
        if tensor.ndim > 1:
            tensor.normal_(std=tensor[0].numel() ** -0.5, generator=generator)
    for name in ("patch_embed.proj.bias", "head.bias"):
        weights[name].zero_()
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    config = {"architecture": _ARCHITECTURE, "model_args": shape}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_colours(
    folder: Path,
    classes: Iterable[int] = range(CLASSES),
    train_images: int = 8,
    test_seed: int = 0,
    brightness: float = 0.9,
) -> Path:
    """Write `train/` and `test/` with a noisy hue for each class.

    Odd classes get one more training image, so that tasks divide evenly among no two ranks.
    """
    for label in classes:
        colour = 255 * np.array(colorsys.hsv_to_rgb(label / CLASSES % 1, 0.9, brightness))
        for split, count, seed in (
            ("train", train_images + label % 2, 0),
            ("test", 5, 1 + test_seed),
        ):
            target = folder / split / f"class{label:02d}"
            target.mkdir(parents=True, exist_ok=True)
            noise = np.random.default_rng([label, seed]).normal(0, 25, (count, 20, 20, 3))
            for index, pixels in enumerate((colour + noise).clip(0, 255).astype(np.uint8)):
                Image.fromarray(pixels).save(target / f"{index}.png")
    return folder
