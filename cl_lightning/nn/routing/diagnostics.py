"""Measures of how well test images were routed."""

from collections.abc import Collection

import torch.nn.functional as F
from torch import Tensor

from cl_lightning.nn.head import keep_columns


def entropy(logits: Tensor, labels: Tensor, classes: Collection[int] | None = None) -> Tensor:
    """Return −log softmax(z)_y, [N].

    In Theorem 1 of HiDe-Prompt, that is H_TAP over all classes, or H_WTP over a task's `classes`.
    """
    logits = logits.float() if classes is None else keep_columns(logits.float(), classes)
    return F.cross_entropy(logits, labels, reduction="none")


def task_entropy(router_logits: Tensor, classes: Collection[int]) -> Tensor:
    """Return that theorem's H_TII = −log Σ softmax(r)_c over the true task's `classes`, [N]."""
    logits = router_logits.float()
    return logits.logsumexp(1) - keep_columns(logits, classes).logsumexp(1)


def usage(chosen: Tensor, pool_size: int) -> Tensor:
    """Return 100 where an image uses a prompt and 0 elsewhere, [N, k] → [N, M]."""
    return 100 * F.one_hot(chosen, pool_size).sum(1)


def percent(is_right: Tensor) -> Tensor:
    """Turn booleans into 0 or 100, so that their mean is an accuracy in percent."""
    return 100 * is_right.long()


def routing_diagnostics(routes: Tensor, right_route: int, num_routes: int) -> dict[str, Tensor]:
    """Return whether each of a task's images took its right route, [N], and which, [N, routes]."""
    return {
        "routing_accuracy": percent(routes == right_route),
        "prompt_usage": usage(routes[:, None], num_routes),
    }
