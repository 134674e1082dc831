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


def batch_vote(chosen: Tensor, pool_size: int) -> Tensor:
    """Give every image the batch's k most frequent choices, [N, k]. Ties go to the lower index.

    For training only: a test batch holds one task, so its vote would reveal that task.
    """
    counts = F.one_hot(chosen, pool_size).sum((0, 1))
    return counts.argsort(descending=True, stable=True)[: chosen.shape[1]].expand_as(chosen)


def usage(chosen: Tensor, pool_size: int) -> Tensor:
    """Return 100 where an image uses a prompt and 0 elsewhere, [N, k] → [N, M]."""
    return 100 * F.one_hot(chosen, pool_size).sum(1)
