"""Clusters of patch features, which give masks without any label."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.encoders.base import Encoder
from dclfw.metrics.kmeans import k_means
from dclfw.metrics.scores.probe import best_scores

MOST_PATCHES = 32_768
"""So many patches are enough to fit the clusters on."""

_LEAST_CHANNELS = 3  # on fewer, a direction is little more than a sign


class Clusters(NamedTuple):
    """The centers of spherical k-means on the centered first channels of some features."""

    mean: Tensor
    """(d,)."""
    centers: Tensor
    """(K, d), at unit length."""

    def to(self, device: torch.device | str) -> "Clusters":
        """Return the clusters on another device."""
        return Clusters(self.mean.to(device), self.centers.to(device))

    def cosines(self, features: Tensor) -> Tensor:
        """Return each patch's cosine (K, h, w) to each center, given features (D, h, w)."""
        centered = features[: len(self.mean)].to(self.mean) - self.mean[:, None, None]
        return torch.einsum("kd,dhw->khw", self.centers, F.normalize(centered, dim=0))

    def predict(self, features: Tensor, size: Sequence[int]) -> Tensor:
        """Return the clusters (H, W) of features (D, h, w), through bilinearly upsampled cosines."""
        return best_scores(self.cosines(features), size)


def channels_for(encoder: Encoder, count: int) -> int | None:
    """Return how many of an encoder's first channels ``count`` clusters are found in, or None for all of them."""
    is_ordered = encoder.head is not None and bool(encoder.head.is_ordered)
    return leading_channels(count) if is_ordered else None


def leading_channels(count: int) -> int:
    """Return how many of a graph's eigenvectors, in order, so many clusters lie in. A solved head's are such."""
    return max(_LEAST_CHANNELS, count)


def fit_clusters(patches: Tensor, count: int, seed: int, channels: int | None = None) -> Clusters:
    """Find ``count`` clusters in the first ``channels`` of some patches' features (P, D), on the CPU."""
    if count > len(patches):
        raise UserError(f"{len(patches)} patches cannot form {count} clusters. Ask for at most {len(patches)}.")
    rows = patches[:, :channels].cpu().float()
    mean = rows.mean(dim=0)
    generator = torch.Generator().manual_seed(seed)
    return Clusters(mean, k_means(F.normalize(rows - mean, dim=1), count, generator, spherical=True))
