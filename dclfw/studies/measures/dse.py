"""The dense representation structure estimator (Dai et al., 2025), in the form that its authors train with."""

import math
from collections.abc import Sequence
from statistics import fmean

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.metrics.kmeans import k_means

_CLUSTERS_IN_AN_IMAGE = 3
_CLUSTERS_IN_A_GROUP = 24
_IMAGES_IN_A_GROUP = 8


def dse(images: Sequence[Tensor]) -> float:
    """Return the clusters' separation less their radius, plus the share of dimensions in use. Each image is (M, D)."""
    if not all(features.isfinite().all() for features in images):
        return math.nan
    images = [F.normalize(features.float().cpu(), dim=1) for features in images]
    all_patches = torch.cat(images)
    scale = float((all_patches - all_patches.mean(dim=0)).norm(dim=1).mean())
    if not scale:
        return math.nan

    generator = torch.Generator().manual_seed(0)
    radius_in_images = fmean(_mean_radius(_clusters(patches, _CLUSTERS_IN_AN_IMAGE, generator)) for patches in images)
    separations = []
    clusters_of_groups = []
    for first in range(0, len(images), _IMAGES_IN_A_GROUP):
        group = torch.cat(images[first : first + _IMAGES_IN_A_GROUP])
        clusters = _clusters(group, _CLUSTERS_IN_A_GROUP, generator)
        separations.append(_separation(group, clusters))
        clusters_of_groups += clusters
    radius = (radius_in_images + _mean_radius(clusters_of_groups)) / 2
    return _share_of_dimensions(all_patches) + (fmean(separations) - radius) / scale


def _clusters(patches: Tensor, count: int, generator: torch.Generator) -> list[Tensor]:
    """Return the patches of each cluster that has any."""
    centers = k_means(patches, min(count, len(patches)), generator, spherical=False)
    labels = torch.cdist(patches, centers).argmin(dim=1)
    return [patches[labels == label] for label in labels.unique()]


def _separation(patches: Tensor, clusters: Sequence[Tensor]) -> float:
    """Return the mean distance from a patch to the mean of its second nearest cluster."""
    means = torch.stack([members.mean(dim=0) for members in clusters])
    return float(torch.cdist(patches, means).kthvalue(min(2, len(means)), dim=1).values.mean())


def _mean_radius(clusters: Sequence[Tensor]) -> float:
    """Return the mean of the scaled nuclear norms of the centered clusters. One of a single patch does not count."""
    radii = []
    for members in clusters:
        count, depth = members.shape
        if count > 1:
            norm = torch.linalg.matrix_norm(members - members.mean(dim=0), "nuc")
            radii.append(float(norm) / math.sqrt(max(count - 1, depth)))
    return fmean(radii) if radii else 0.0


def _share_of_dimensions(patches: Tensor) -> float:
    """Return the effective rank, as a share of the largest that it could be."""
    shares = F.normalize(torch.linalg.svdvals(patches), p=1, dim=0)
    return math.exp(float(torch.special.entr(shares).sum())) / min(patches.shape)
