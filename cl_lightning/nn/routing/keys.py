"""Matching queries with learned keys."""

import torch
import torch.nn.functional as F
from torch import Tensor


def cosines(queries: Tensor, keys: Tensor) -> Tensor:
    """Return cos(q, k), [N, M], for queries [N, D] and keys [M, D]."""
    # In half precision, near ties between keys would be decided by rounding.
    with torch.autocast(queries.device.type, enabled=False):
        return F.normalize(queries.to(keys.dtype), dim=1) @ F.normalize(keys, dim=1).T


def key_loss(similarity: Tensor, chosen: Tensor) -> Tensor:
    """Return −Σ cos(q, k_m) over each image's chosen keys, [N], for cosines [N, M] and [N, k]."""
    return -similarity.gather(1, chosen).sum(1)
