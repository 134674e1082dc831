"""Finds the images that show one thing, and so must be left out of a model together."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

#: How far apart the images of a cluster may lie, as a share of their class's mean distance: a
#: photo and itself saved again, repeated shots, and one thing seen from several sides.
DUPLICATE, NEAR_COPY, LOOK_ALIKE = 0.1, 0.7, 0.95
#: Clustering is quadratic, so a larger class is first cut into parts.
LARGEST_PART = 4096


class Groups(NamedTuple):
    """Two ways to group images, as a number for each.

    Attributes:
        near_copies: For estimating the accuracy, which groups that are too wide make too low.
        look_alikes: Wider groups for the limit on novelty, which any related image makes too low.
    """

    near_copies: Tensor
    look_alikes: Tensor


def given_groups(contents: Tensor, given: Tensor) -> Groups:
    """Join the images that share a content or a given group. 0 stands for none."""
    groups = _joined(contents, given)
    return Groups(groups, groups)


def find_groups(features: Tensor, labels: Tensor, contents: Tensor, given: Tensor) -> Groups:
    """Join also the images of a class whose unit features [N, D] lie close together.

    A given group is trusted, so only duplicates join it. Clusters are by complete linkage: all of
    a cluster's images are close to each other, and so no chain of neighbours swallows a class.
    """
    # SciPy's clustering is slow to import, and prediction does not need it.
    from scipy.cluster.hierarchy import fcluster

    shares = (DUPLICATE, NEAR_COPY, LOOK_ALIKE)
    clusters = torch.zeros(len(shares), len(labels), dtype=torch.int64)
    numbers_used = 0
    for rows, scale in zip(rows_by_class(labels), class_scales(features, labels), strict=True):
        for part, tree in _trees(features, rows):
            for level, share in enumerate(shares):
                numbers = 1 if tree is None else fcluster(tree, share * float(scale), "distance")
                clusters[level, part] = torch.as_tensor(numbers).long() + numbers_used
            numbers_used += len(part)
    duplicates, near_copies, look_alikes = clusters
    return Groups(
        near_copies=_joined(contents, given, duplicates, near_copies * (given == 0)),
        look_alikes=_joined(contents, given, duplicates, look_alikes * (given == 0)),
    )


def class_scales(features: Tensor, labels: Tensor) -> Tensor:
    """Return the mean cosine distance within each class, which is its unit features' variance.

    It is at least a third of that of all classes, as a class may hold nothing but near copies.
    """
    counts = labels.bincount()
    variances = torch.zeros(len(counts), dtype=torch.float64)
    for label, rows in enumerate(rows_by_class(labels)):
        if len(rows) > 1:
            variances[label] = features[rows].double().var(0).sum()
    freedom = (counts - 1).clamp(min=0)
    pooled = (variances * freedom).sum() / freedom.sum().clamp(min=1)
    return variances.maximum(pooled / 3)


def rows_by_class(labels: Tensor) -> tuple[Tensor, ...]:
    """Return the positions of each class's images."""
    return labels.argsort(stable=True).split(labels.bincount().tolist())


def cosine_distances(features: Tensor) -> Tensor:
    """Return 1 − the cosine of each pair of unit features, [n, D] → [n, n]."""
    centred = features.double() - features.double().mean(0)
    return torch.cdist(centred, centred).square_().div_(2)


def close_parts(features: Tensor, rows: Tensor) -> Iterator[Tensor]:
    """Cut some images along their principal axes, until each part can be compared in pairs.

    Only a part whose features are all the same stays larger.
    """
    pending = [rows]
    while pending:
        part = pending.pop()
        if len(part) > LARGEST_PART:
            centred = features[part].double()
            centred -= centred.mean(0)
            side = centred @ torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -1] > 0
            if side.any() and not side.all():
                pending += [part[side], part[~side]]
                continue
        if len(part):
            yield part


def _trees(features: Tensor, rows: Tensor) -> Iterator[tuple[Tensor, np.ndarray | None]]:
    """Yield the parts of a class, each with its tree of clusters, or None if it is one."""
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import squareform

    for part in close_parts(features, rows):
        if 1 < len(part) <= LARGEST_PART:
            distances = squareform(cosine_distances(features[part]).numpy(), checks=False)
            yield part, linkage(distances, "complete")
        else:
            yield part, None


def _joined(*names: Tensor) -> Tensor:
    """Number the groups that arise if images with the same non-zero name in any list are joined."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    images, links = len(names[0]), []
    for of_images in names:
        ordered, order = of_images.sort()
        same = (ordered[1:] == ordered[:-1]) & (ordered[1:] != 0)
        links.append(torch.stack([order[1:][same], order[:-1][same]]))
    # With indices of 64 bits, SciPy 1.11 finds no components, and raises nothing.
    starts, ends = torch.cat(links, 1).int().numpy()
    graph = coo_array((np.ones(len(starts)), (starts, ends)), shape=(images, images))
    return torch.from_numpy(connected_components(graph, directed=False)[1]).long()
