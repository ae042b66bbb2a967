"""k-means on features of unit length."""

import torch
import torch.nn.functional as F
from torch import Tensor

_LEAST_ODDS = 1e-12  # so that a start can be drawn even if all rows are the same


def k_means(rows: Tensor, clusters: int, generator: torch.Generator, *, spherical: bool, rounds: int = 30) -> Tensor:
    """Return the centers (clusters, D) of rows (M, D) that have unit length. A center without rows stays in place.

    A center is the mean of the rows that are nearest to it. If ``spherical``, it is scaled to unit length too.
    """
    centers = _starts(rows, clusters, generator)
    for _ in range(rounds):
        nearest = (rows @ centers.T).argmax(dim=1) if spherical else torch.cdist(rows, centers).argmin(dim=1)
        sums = torch.zeros_like(centers).index_add_(0, nearest, rows)
        counts = nearest.bincount(minlength=clusters)
        moved = F.normalize(sums, dim=1) if spherical else sums / counts[:, None]
        centers = torch.where(sums.any(dim=1, keepdim=True), moved, centers)
    return centers


def _starts(rows: Tensor, clusters: int, generator: torch.Generator) -> Tensor:
    """Draw the first centers by k-means++, which prefers rows that are far from the centers so far."""
    centers = rows[:0]
    distances = rows.new_ones(len(rows))
    for _ in range(clusters):
        drawn = torch.multinomial(distances + _LEAST_ODDS, 1, generator=generator)
        centers = torch.cat([centers, rows[drawn]])
        distances = torch.minimum(distances, (1 - rows @ centers[-1]).clamp(min=0))
    return centers
