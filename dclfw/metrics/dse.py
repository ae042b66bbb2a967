"""The dense representation structure estimator (Dai et al., 2025), in the form that its authors train with."""

import math
from collections.abc import Sequence
from statistics import fmean

import torch
import torch.nn.functional as F
from torch import Tensor

_IN_AN_IMAGE, _IN_A_GROUP, _GROUP = 3, 24, 8  # clusters, clusters and images
_ITERATIONS = 20


def dse(images: Sequence[Tensor]) -> float:
    """Return the clusters' separation less their radius, plus the share of dimensions in use. Each image is (M, D)."""
    if not all(features.isfinite().all() for features in images):
        return math.nan
    images = [F.normalize(features.float().cpu(), dim=1) for features in images]
    everything, generator = torch.cat(images), torch.Generator().manual_seed(0)
    local = fmean(fmean(_radii(rows, _distances(rows, _IN_AN_IMAGE, generator)) or [0]) for rows in images)
    gaps, radii = [], []
    for first in range(0, len(images), _GROUP):
        group = torch.cat(images[first : first + _GROUP])
        distances = _distances(group, _IN_A_GROUP, generator)
        gaps.append(float(distances.kthvalue(min(2, distances.shape[1]), dim=1).values.mean()))
        radii += _radii(group, distances)
    shares = F.normalize(torch.linalg.svdvals(everything), p=1, dim=0)
    dimensions = math.exp(float(torch.special.entr(shares).sum())) / min(everything.shape)
    size = float((everything - everything.mean(dim=0)).norm(dim=1).mean())
    return dimensions + (fmean(gaps) - (local + fmean(radii or [0])) / 2) / size if size else math.nan


def _distances(rows: Tensor, clusters: int, generator: torch.Generator) -> Tensor:
    """Return each row's distance from each center of k-means."""
    centers = rows[torch.randint(len(rows), (1,), generator=generator)]
    while len(centers) < min(clusters, len(rows)):
        odds = torch.cdist(rows, centers).amin(dim=1).square() + 1e-12
        centers = torch.cat([centers, rows[torch.multinomial(odds, 1, generator=generator)]])
    for _ in range(_ITERATIONS):
        nearest = torch.cdist(rows, centers).argmin(dim=1)
        centers = centers.scatter_reduce(0, nearest[:, None].expand_as(rows), rows, "mean", include_self=False)
    return torch.cdist(rows, centers)


def _radii(rows: Tensor, distances: Tensor) -> list[float]:
    nearest = distances.argmin(dim=1)
    members = [own for cluster in nearest.unique() if len(own := rows[nearest == cluster]) > 1]
    return [
        float(torch.linalg.matrix_norm(own - own.mean(dim=0), "nuc")) / math.sqrt(max(len(own) - 1, own.shape[1]))
        for own in members
    ]
