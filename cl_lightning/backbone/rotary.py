"""timm's `Eva` models, such as EVA-02 and DINOv3, as plain blocks with rotary positions."""

from typing import Any

import torch
from timm.layers import Attention, GluMlp, LayerScale, SwiGLU, apply_rot_embed_cat
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from cl_lightning.core import internals


class Rotary(nn.Module):
    """Turns the queries and keys of patches by their positions. No other token is turned.

    Args:
        first: The row of the first patch.
        by_halves: Whether a channel's partner lies half a head away, and not next to it.
    """

    #: The sines and then the cosines of each patch, [patches, 2d], or for each head.
    table: Tensor

    def __init__(self, first: int, by_halves: bool) -> None:
        super().__init__()
        self.first, self.by_halves = first, by_halves

    def extra_repr(self) -> str:
        return f"first={self.first}, by_halves={self.by_halves}"

    def forward(self, queries: Tensor, keys: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
        """Turn the keys of all tokens, [N, heads, T, d], and the queries of `rows`."""
        *heads, patches, size = self.table.shape
        still = (torch.arange(size, device=keys.device) >= size // 2).to(self.table)
        behind = keys.shape[2] - self.first - patches
        before, after = still.expand(*heads, self.first, size), still.expand(*heads, behind, size)
        table = torch.cat([before, self.table, after], dim=-2)
        return (
            apply_rot_embed_cat(queries, table[..., rows, :], self.by_halves).to(queries.dtype),
            apply_rot_embed_cat(keys, table, self.by_halves).to(keys.dtype),
        )


def use_plain_blocks(eva: Any) -> None:
    """Replace the blocks by timm's usual ones with the same maths, which have all hook points."""
    eva.patch_embed.strict_img_size = True  # So that it takes a size that is no multiple.
    rotary = eva.rope is not None
    eva.blocks = nn.ModuleList(_plain(block, eva.embed_dim, rotary) for block in eva.blocks)
    renew_positions(eva)


@torch.no_grad()
def renew_positions(eva: Any) -> None:
    """Give each block the table for the present image size."""
    if eva.rope is not None:
        tables = internals.rotary_table(eva)
        for index, block in enumerate(eva.blocks):
            table = tables[index] if eva.rope_mixed else tables
            block.attn.rotary.register_buffer("table", table.clone(), persistent=False)


def _plain(old: Any, width: int, rotary: bool) -> Block:
    with torch.device("meta"):
        block: Any = Block(width, 1)
    block.norm1, block.norm2 = old.norm1, old.norm2
    block.attn = _attention(old.attn, rotary)
    block.mlp = _gated(old.mlp) if isinstance(old.mlp, SwiGLU) else old.mlp
    for name, gamma in (("ls1", old.gamma_1), ("ls2", old.gamma_2)):
        if gamma is not None:
            scale = LayerScale(width)
            scale.gamma = gamma
            setattr(block, name, scale)
    return block


def _attention(old: Any, rotary: bool) -> Attention:
    new: Any = Attention(old.num_heads * old.head_dim, old.num_heads, device="meta")
    new.qkv = _joined(*filter(None, (old.qkv, old.q_proj, old.k_proj, old.v_proj)))
    if getattr(old, "q_bias", None) is not None:
        new.qkv.bias = nn.Parameter(torch.cat([old.q_bias, 0 * old.q_bias, old.v_bias]))
    new.q_norm, new.k_norm, new.norm, new.proj = old.q_norm, old.k_norm, old.norm, old.proj
    if rotary:
        new.rotary = Rotary(old.num_prefix_tokens, getattr(old, "rotate_half", False))
    return new


def _gated(old: Any) -> GluMlp:
    new: Any = GluMlp(2, 2, gate_last=False, device="meta")
    new.fc1, new.act, new.norm, new.fc2 = _joined(old.fc1_g, old.fc1_x), old.act, old.norm, old.fc2
    return new


def _joined(*layers: nn.Linear) -> nn.Linear:
    """Return one layer that gives the outputs of all."""
    weight = torch.cat([layer.weight for layer in layers])
    biases: list[Tensor] = [
        layer.weight.new_zeros(layer.out_features) if layer.bias is None else layer.bias
        for layer in layers
    ]
    joined = nn.Linear(weight.shape[1], len(weight), device="meta")
    joined.weight, joined.bias = nn.Parameter(weight), nn.Parameter(torch.cat(biases))
    return joined
