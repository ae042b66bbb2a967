"""How well a model's nearest patches agree with the clusters of a frozen reference. It needs no labels."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.core import geometry

CLUSTERS = 32
NEIGHBORS = 5
MOST_PATCHES = 16384
_ROWS_AT_ONCE = 512
_LEAST_STD = 1e-6


def agreement(maps: Sequence[Tensor], clusters: Sequence[Tensor]) -> float:
    """Return the share of each patch's 5 nearest patches in other images that are in its own cluster."""
    return agreement_from(agreement_counts(maps, clusters))


def agreement_counts(maps: Sequence[Tensor], clusters: Sequence[Tensor]) -> Tensor | None:
    """Count each patch's 5 nearest patches in other images that are in its own cluster. Return None if undefined.

    Args:
        maps: The model's features (D, h, w) of each whole image. They are standardized, and compared by cosine.
        clusters: The reference's cluster (H, W) of each of its own patches. A patch gets the one that covers it most.

    Returns:
        (images, 1, 3): each image's hits, its hits again, and its neighbors. As the ``class_counts`` of one class,
        they have the agreement as their mIoU, so that ``metrics.scores.intervals`` applies to them.
    """
    sizes = [features[0].numel() for features in maps]
    if len(maps) < 2 or sum(sizes) - max(sizes) < NEIGHBORS:
        return None
    if not all(features.isfinite().all() for features in maps):
        return None
    patches = torch.cat([features.flatten(1).T for features in maps]).float()
    patches = F.normalize((patches - patches.mean(dim=0)) / patches.std(dim=0).clamp(min=_LEAST_STD), dim=1)
    by_image = [_on_grid(labels, features.shape[1:]) for labels, features in zip(clusters, maps, strict=True)]
    labels = torch.cat(by_image).to(patches.device)
    counts = []
    for start, stop in pairwise(accumulate(sizes, initial=0)):  # the patches of one image
        hits = 0
        for first in range(start, stop, _ROWS_AT_ONCE):
            rows = slice(first, min(first + _ROWS_AT_ONCE, stop))
            cosines = patches[rows] @ patches.T
            cosines[:, start:stop] = -math.inf
            neighbors = cosines.topk(NEIGHBORS).indices
            hits += int((labels[neighbors] == labels[rows, None]).sum())
        counts.append([[hits, hits, NEIGHBORS * (stop - start)]])
    return torch.tensor(counts)


def agreement_from(counts: Tensor | None) -> float:
    """Return the share of hits in some :func:`agreement_counts`."""
    return math.nan if counts is None else int(counts[..., 0].sum()) / int(counts[..., 2].sum())


def _on_grid(clusters: Tensor, grid: Sequence[int]) -> Tensor:
    """Return the cluster that covers most of each patch of another grid over the same image."""
    if clusters.shape == tuple(grid):
        return clusters.flatten()
    boxes = geometry.cell_boxes(torch.tensor([[0.0, 0, 1, 1]]), (grid[0], grid[1]))
    return geometry.majority_labels(clusters[None], boxes)[0]
