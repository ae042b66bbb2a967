"""Stand-ins for masks: clusters of a frozen encoder's patch features."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

_ITERATIONS = 30
_UPSAMPLING = 4


def cluster_maps(maps: Sequence[Tensor], clusters: int, scale: int = _UPSAMPLING) -> list[Tensor]:
    """Label maps, ``scale`` times as fine as the maps (D, h, w), by seeded k-means on centered features' cosines."""
    rows = torch.cat([features.flatten(1).T for features in maps]).double()
    mean = rows.mean(dim=0)
    centers = _spherical_k_means(F.normalize(rows - mean, dim=1), clusters)
    scores = (
        torch.einsum("cd,dhw->chw", centers, F.normalize(features - mean[:, None, None], dim=0)) for features in maps
    )
    return [F.interpolate(score[None], scale_factor=scale, mode="bilinear")[0].argmax(dim=0) for score in scores]


def _spherical_k_means(rows: Tensor, clusters: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    centers = rows[:0]
    distances = rows.new_ones(len(rows))
    for _ in range(clusters):  # k-means++: each start is drawn far from the others
        centers = torch.cat([centers, rows[torch.multinomial(distances + 1e-12, 1, generator=generator)]])
        distances = torch.minimum(distances, (1 - rows @ centers[-1]).clamp(min=0))
    for _ in range(_ITERATIONS):
        sums = torch.zeros_like(centers).index_add_(0, (rows @ centers.T).argmax(dim=1), rows)
        centers = torch.where(sums.any(dim=1, keepdim=True), F.normalize(sums, dim=1), centers)
    return centers
