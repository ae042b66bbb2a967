"""Scoring clusters as classes, by one Hungarian matching over all scored images."""

from collections.abc import Sequence

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from dclfw.core.geometry import IGNORE
from dclfw.core.labels import paired_runs
from dclfw.metrics.scores.probe import Predict, compared_bands


def overlaps(predict: Predict, features: Tensor, labels: Tensor) -> Tensor:
    """Return rows (R, 3) on the CPU: a cluster, a class, and the pixels of one image's mask that have both."""
    bands = [torch.stack(paired_runs(*band), dim=1) for band in compared_bands(predict, features, labels)]
    runs = torch.cat(bands).cpu()
    runs = runs[runs[:, 1] != IGNORE]
    span = int(runs[:, 1].max()) + 1 if len(runs) else 1
    pairs, places = (runs[:, 0] * span + runs[:, 1]).unique(return_inverse=True)
    pixels = torch.zeros_like(pairs).index_add_(0, places, runs[:, 2])
    return torch.stack([pairs // span, pairs % span, pixels], dim=1)


def match(by_image: Sequence[Tensor], clusters: int, classes: Tensor) -> Tensor:
    """Return the class (clusters,) of each cluster, all different, such that most pixels are right.

    Args:
        by_image: Each image's :func:`overlaps`.
        clusters: The number of clusters.
        classes: At least as many classes to choose from. The images' own are added.
    """
    cluster, label, pixels = torch.cat(list(by_image)).unbind(dim=1)
    classes = torch.cat([classes, label]).unique()
    places = (cluster, torch.searchsorted(classes, label.contiguous()))
    table = pixels.new_zeros(clusters, len(classes)).index_put_(places, pixels, accumulate=True)
    _, chosen = linear_sum_assignment(table.numpy(), maximize=True)
    return classes[chosen]


def matched_counts(rows: Tensor, class_of: Tensor) -> Tensor:
    """Return one image's ``class_counts``, given its :func:`overlaps` and each cluster's class."""
    cluster, label, pixels = rows.unbind(dim=1)
    predicted = class_of[cluster]
    length = int(torch.cat([class_of, label]).max()) + 1
    columns = ((label, pixels * (predicted == label)), (predicted, pixels), (label, pixels))
    return torch.stack([pixels.new_zeros(length).index_add_(0, *column) for column in columns], dim=1)
