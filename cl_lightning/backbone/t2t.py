"""T2T-ViT-12 (Yuan et al., ICCV 2021): its tokeniser, in front of timm's blocks."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from cl_lightning.backbone.loading.published import T2T

ARCHITECTURE = T2T
#: The dropout of a performer, in methods that train with noise.
DROPOUT = 0.1

#: (kernel, stride, padding) of the three soft splits.
_SPLITS = ((7, 4, 2), (3, 2, 1), (3, 2, 1))


class Performer(nn.Module):
    """A transformer layer whose attention is linear in the number of tokens."""

    #: The fixed random features, [R, width].
    w: Tensor

    def __init__(self, inputs: int, width: int = 64, features: int = 32) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(inputs), nn.LayerNorm(width)
        self.kqv, self.proj = nn.Linear(inputs, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
        self.drop = nn.Dropout(0.0)
        self.register_buffer("w", nn.init.orthogonal_(torch.empty(features, width)) * features**0.5)

    def phi(self, z: Tensor) -> Tensor:
        """Return φ(z) = exp(w·z − ‖z‖² / 2) / √R, [..., width] → [..., R]."""
        return (z @ self.w.T - z.square().sum(-1, keepdim=True) / 2).exp() / len(self.w) ** 0.5

    def forward(self, tokens: Tensor) -> Tensor:
        """[N, T, inputs] → [N, T, width], in float32: φ leaves half precision's range."""
        with torch.autocast(tokens.device.type, enabled=False):
            k, q, v = self.kqv(self.norm1(tokens.float())).chunk(3, dim=-1)
            k, q = self.phi(k), self.phi(q)
            attended = q @ (k.mT @ v) / (q @ k.sum(1)[..., None] + 1e-8)
            tokens = v + self.drop(self.proj(attended))
            return tokens + self.drop(self.mlp(self.norm2(tokens)))


class TokensToToken(nn.Module):
    """Takes the place of timm's `PatchEmbed`: three soft splits, with a performer between two."""

    patch_size = (16, 16)

    def __init__(self, img_size: int, embed_dim: int, **_: Any) -> None:
        super().__init__()
        self.attention1, self.attention2 = Performer(3 * 7 * 7), Performer(64 * 3 * 3)
        self.project = nn.Linear(64 * 3 * 3, embed_dim)
        self.set_input_size((img_size, img_size))

    def set_input_size(self, img_size: tuple[int, int], patch_size: None = None) -> None:
        side = img_size[0]
        for kernel, stride, padding in _SPLITS:
            side = (side + 2 * padding - kernel) // stride + 1
        self.img_size, self.grid_size, self.num_patches = img_size, (side, side), side**2

    def forward(self, images: Tensor) -> Tensor:
        """[N, 3, S, S] → [N, T, D]."""
        maps = images
        for layer, (kernel, stride, padding) in zip(
            (self.attention1, self.attention2, self.project), _SPLITS, strict=True
        ):
            tokens = layer(F.unfold(maps, kernel, stride=stride, padding=padding).mT)
            maps = tokens.mT.unflatten(2, (round(tokens.shape[1] ** 0.5), -1))
        return tokens


def sinusoids(positions: int, width: int) -> Tensor:
    """Return the fixed position table, [positions, width]: sines in even channels, else cosines."""
    channels = torch.arange(width, dtype=torch.float64)
    angles = torch.arange(positions)[:, None] / 10000 ** (2 * (channels // 2) / width)
    return torch.where(channels % 2 == 0, angles.sin(), angles.cos()).float()


def build() -> VisionTransformer:
    """Build T2T-ViT-12 with random weights."""
    model = VisionTransformer(
        embed_dim=256,
        num_heads=4,
        mlp_ratio=2,
        qkv_bias=False,
        norm_layer=partial(nn.LayerNorm, eps=1e-5),
        embed_layer=TokensToToken,
    )
    model.pos_embed = nn.Parameter(sinusoids(197, 256)[None])
    return model


def to_timm_names(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        name.replace("tokens_to_token.", "patch_embed."): tensor for name, tensor in weights.items()
    }
