"""Variance, invariance and covariance (VICReg and VICRegL; Bardes et al., 2022)."""

from typing import Literal

import torch
from torch import Tensor

from dclfw.base import distributed
from dclfw.base.errors import check_choice, check_range
from dclfw.core import geometry
from dclfw.core.types import Pairs
from dclfw.losses.base import DenseLoss, ratio

_EPSILON = 1e-4


class VICRegLoss(DenseLoss):
    """The B-weighted squared distance of the pairs, a hinge on each channel's deviation, and the squared covariances.

    Each image's paired anchors are ranked by how near their positives are. Deviations and covariances are taken over
    the images of all devices for each rank, and are averaged over the ranks and the two sides. An anchor with several
    positives has their mean as its other side.

    Args:
        invariance: The weight of the distance.
        variance: That of the hinge, which is 0 from a deviation of 1 on.
        covariance: That of the covariances.
        rank_by: Whether anchors are ranked by the distance of the "features" or of the boxes' "position".
    """

    def __init__(
        self,
        invariance: float = 25.0,
        variance: float = 25.0,
        covariance: float = 1.0,
        rank_by: Literal["features", "position"] = "features",
    ) -> None:
        super().__init__()
        check_range("Each of the VICReg loss's weights", min(invariance, variance, covariance))
        check_choice("rank_by", rank_by, ("features", "position"))
        self.invariance, self.variance, self.covariance, self.rank_by = invariance, variance, covariance, rank_by

    def compute(self, pairs: Pairs) -> Tensor:
        anchor, target = pairs.anchor.features, pairs.target.features
        degrees = pairs.degrees(anchor.dtype)[..., None]
        positives, lengths = pairs.spread(target), pairs.spread(target.square().sum(dim=-1, keepdim=True))
        distances = (degrees * anchor.square() - 2 * anchor * positives).sum(dim=-1, keepdim=True) + lengths
        invariance = ratio(*self.total(distances.sum() / anchor.shape[2], degrees.sum()))
        positives, gaps = ratio(positives, degrees), ratio(distances, degrees).detach()
        if self.rank_by == "position":
            own, other = (geometry.centers(side.boxes).to(anchor.dtype) for side in pairs[:2])
            gaps = (own - ratio(pairs.spread(other), degrees)).norm(dim=-1, keepdim=True).detach()
        order = gaps.masked_fill(degrees == 0, torch.inf).argsort(dim=1, stable=True)
        ranked = torch.cat([anchor, positives, (degrees > 0).to(anchor.dtype)], dim=-1).take_along_dim(order, dim=1)
        ranked = (distributed.gather_rows(ranked) if self.training else ranked).transpose(0, 1)
        *sides, present = ranked.split(anchor.shape[2], dim=-1)
        return self.invariance * invariance + sum(self._spread_out(side, present) for side in sides) / 2

    def _spread_out(self, rows: Tensor, present: Tensor) -> Tensor:
        """Return the weighted hinge and covariances of rows (ranks, images, D), over the ranks that two images have."""
        count = present.sum(dim=1, keepdim=True)
        rows = (rows - ratio((rows * present).sum(dim=1, keepdim=True), count)) * present
        rows = rows / (count - 1).clamp(min=1).sqrt()
        variances = rows.square().sum(dim=1)
        products = rows @ rows.mT if rows.shape[1] < rows.shape[2] else rows.mT @ rows  # both have the same norm
        covariances = (products.square().sum(dim=(1, 2)) - variances.square().sum(dim=1)) / rows.shape[2]
        hinge = (1 - (variances + _EPSILON).sqrt()).relu().mean(dim=1)
        counted = (count.flatten() > 1).to(rows.dtype)
        return ratio(((self.variance * hinge + self.covariance * covariances) * counted).sum(), counted.sum())
