"""Choosing the images to label, so that together they cover a set's clusters of patches."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from dclfw.features.clusters import MOST_PATCHES, fit_clusters

_CLUSTERS = 96
_ENOUGH = 2.0  # patches of a cluster, beyond which each further one teaches ever less


def cluster_counts(patches: Sequence[Tensor], weights: Sequence[Tensor], seed: int) -> Tensor:
    """Return (images, clusters), how many of each image's patches (M, D) are in each cluster of all images' patches.

    A patch counts by its weight (M,).
    """
    generator = torch.Generator().manual_seed(seed)
    quota = max(1, MOST_PATCHES // len(patches))
    sample = torch.cat([rows[torch.randperm(len(rows), generator=generator)[:quota]] for rows in patches])
    clusters = fit_clusters(sample, min(_CLUSTERS, len(sample)), seed)
    counts = torch.zeros(len(patches), len(clusters.centers))
    for own, rows, weight in zip(counts, patches, weights, strict=True):
        own.index_add_(0, clusters.cosines(rows.T[:, None]).argmax(dim=0)[0], weight)
    return counts


def covering(counts: Tensor, labelled: Collection[int], count: int) -> list[int]:
    """Return ``count`` more rows of ``cluster_counts``, each of which adds most to those before it and the labelled.

    What is covered is the sum over the clusters of sqrt(their size) x log(1 + their chosen patches / 2).
    """
    worth = counts.sum(dim=0).sqrt()
    taken = list(labelled)
    for _ in range(count):
        covered = ((counts[taken].sum(dim=0) + counts) / _ENOUGH).log1p() @ worth
        covered[taken] = -torch.inf
        taken.append(int(covered.argmax()))
    return taken[len(labelled) :]
