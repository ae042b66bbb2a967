"""How well a model's nearest patches agree with the clusters of a frozen reference. It needs no labels."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.core import geometry

CLUSTERS, NEIGHBORS = 32, 5
MOST_PATCHES = 16384
_ROWS = 512  # of the similarities at a time


def agreement(maps: Sequence[Tensor], clusters: Sequence[Tensor]) -> float:
    """Return the share of each patch's 5 nearest patches in other images that are in its own cluster.

    Args:
        maps: The model's features (D, h, w) of each whole image. They are standardized, and compared by cosine.
        clusters: The reference's cluster (H, W) of each of its own patches. A patch gets the one that covers it most.
    """
    counts = torch.tensor([features[0].numel() for features in maps])
    if len(maps) < 2 or counts.sum() - counts.max() < NEIGHBORS or not all(each.isfinite().all() for each in maps):
        return math.nan
    rows = torch.cat([features.flatten(1).T for features in maps]).float()
    rows = F.normalize((rows - rows.mean(dim=0)) / rows.std(dim=0).clamp(min=1e-6), dim=1)
    labels = torch.cat([_by_box(own, features.shape[1:]) for own, features in zip(clusters, maps, strict=True)])
    labels, hits, start = labels.to(rows.device), 0, 0
    for count in counts.tolist():
        for first in range(start, start + count, _ROWS):
            mine = slice(first, min(first + _ROWS, start + count))
            cosines = rows[mine] @ rows.T
            cosines[:, start : start + count] = -math.inf
            hits += int((labels[cosines.topk(NEIGHBORS).indices] == labels[mine, None]).sum())
        start += count
    return hits / (NEIGHBORS * len(rows))


def _by_box(clusters: Tensor, grid: Sequence[int]) -> Tensor:
    if clusters.shape == tuple(grid):
        return clusters.flatten()
    boxes = geometry.cell_boxes(torch.tensor([[0.0, 0, 1, 1]]), (grid[0], grid[1]))
    return geometry.majority_labels(clusters[None], boxes)[0]
