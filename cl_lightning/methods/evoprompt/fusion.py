"""EvoPrompt's alignment by optimal transport and attribution-aware fusion, for one block."""

from typing import NamedTuple

import torch
from torch import Tensor

from cl_lightning.methods.evoprompt.transport import optimal_plan


class Nodes(NamedTuple):
    """One block's memory, with an attribution for each row.

    Attributes:
        keys: K, [H, D].
        values: V, [L·D, H].
        key_attribution: [H].
        value_attribution: [L·D].
    """

    keys: Tensor
    values: Tensor
    key_attribution: Tensor
    value_attribution: Tensor

    def of_block(self, block: int) -> "Nodes":
        """Pick one block, on the CPU, from tensors that have a first axis of blocks."""
        return Nodes(*(tensor[block].detach().cpu() for tensor in self))


def transport_map(rows: Tensor, mass_rows: Tensor, reference: Tensor) -> Tensor:
    """Return T, [n working, n reference]: the exact plan, with columns scaled to sum to 1.

    The cost is the squared distance between the unit-length rows of `rows` and `reference`. The
    marginals follow the L1 norms of the rows of `mass_rows` and `reference`. All three are [n, m].
    """
    source, target = _unit_rows(rows), _unit_rows(reference)
    # ‖s − t‖² = ‖s‖² − 2 s·t + ‖t‖², in place, as the matrix takes over 100 MB on ViT-B.
    cost = (source @ target.T).mul_(-2)
    cost.add_(source.square().sum(1)[:, None]).add_(target.square().sum(1)).clamp_(min=0)
    transport = optimal_plan(_marginal(mass_rows), _marginal(reference), cost)
    return transport.div_(transport.sum(0) + 1e-7).to(rows.dtype)


def _unit_rows(matrix: Tensor) -> Tensor:
    matrix = matrix.double()
    return matrix / (matrix.norm(dim=1, keepdim=True) + 1e-9)


def _marginal(matrix: Tensor) -> Tensor:
    mass = matrix.double().abs().sum(1) + 1e-9
    return mass / mass.sum()


def align(working: Nodes, reference: Nodes) -> Nodes:
    """Express the working nodes as mixtures that line up with the reference's nodes.

    K̂ = T_Kᵀ K and V̂ = T_Vᵀ (V T_K), and each attribution follows its rows.
    """
    key_map = transport_map(working.keys, working.keys, reference.keys)
    values = working.values @ key_map  # V's columns belong to the keys, so they move with them.
    value_map = transport_map(values, working.values, reference.values)
    return Nodes(
        keys=key_map.T @ working.keys,
        values=value_map.T @ values,
        key_attribution=key_map.T @ working.key_attribution,
        value_attribution=value_map.T @ working.value_attribution,
    )


def min_max(vector: Tensor) -> Tensor:
    """Scale a vector to [0, 1]. A constant one gives 0."""
    shifted = vector - vector.min()
    return shifted / shifted.max() if shifted.max() > 0 else shifted


def fusion_weights(task_attribution: Tensor, global_attribution: Tensor, alpha: float) -> Tensor:
    """Return λ in [0, 1] per row: above α where the new task uses a node more than old ones.

    With both scaled to [0, 1], λ = α + c (Â − G), where c is α if Â < G, and else 1 − α.
    """
    offset = min_max(task_attribution) - min_max(global_attribution)
    return alpha + torch.where(offset < 0, alpha, 1 - alpha) * offset


def fuse(working: Nodes, reference: Nodes, alpha: float) -> Nodes:
    """Move each reference row towards the working one by λ, and keep the larger attributions."""
    key_weights = fusion_weights(working.key_attribution, reference.key_attribution, alpha)
    value_weights = fusion_weights(working.value_attribution, reference.value_attribution, alpha)
    return Nodes(
        keys=reference.keys.lerp(working.keys, key_weights[:, None]),
        values=reference.values.lerp(working.values, value_weights[:, None]),
        key_attribution=reference.key_attribution.maximum(working.key_attribution),
        value_attribution=reference.value_attribution.maximum(working.value_attribution),
    )
