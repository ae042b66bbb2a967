"""How much of what masks show is finer than a probe's patches. That tells a mosaic from a large photograph."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor

from dclfw.core.labels import patch_shares


class Detail(NamedTuple):
    """What some masks lose on their grids of patches. Both shares are 0 if the masks hold fewer than two classes."""

    lost: float
    """The share of the labels' variance (their Gini impurity) that lies within patches, and not between them."""
    mixed: float
    """The share of the labelled patches that hold several classes."""


def detail_of(masks: Iterable[tuple[Tensor, tuple[int, int]]]) -> Detail:
    """Pool the detail of some labels (H, W), each given with its rows and columns of patches."""
    areas: Counter[int] = Counter()
    within = 0.0
    mixed = 0
    labelled = 0
    for labels, grid in masks:
        shares, classes = patch_shares(labels, grid)
        shares = shares[shares.any(dim=1)].double()
        covered = shares.sum(dim=1)
        within += float((covered - shares.square().sum(dim=1) / covered).sum())
        mixed += int((shares.count_nonzero(dim=1) > 1).sum())
        labelled += len(shares)
        areas.update(dict(zip(classes.tolist(), shares.sum(dim=0).tolist(), strict=True)))
    if len(areas) < 2:
        return Detail(0, 0)
    total = areas.total()
    overall = total - sum(area**2 for area in areas.values()) / total
    return Detail(within / overall, mixed / labelled)
