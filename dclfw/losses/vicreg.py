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

    Each image's paired anchors are sorted by how near their positives are. For each place in that order, deviations
    and covariances are taken over the images of all devices. They are averaged over the places and the two sides. An
    anchor with several positives has their mean as its other side.

    Args:
        invariance: The weight of the distance.
        variance: The weight of the hinge, which is 0 from a deviation of 1 on.
        covariance: The weight of the covariances.
        rank_by: Whether anchors are sorted by the distance of the "features" or of the boxes' "position".
    """

    takes_pools = False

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
        self.invariance = invariance
        self.variance = variance
        self.covariance = covariance
        self.rank_by = rank_by

    def compute(self, pairs: Pairs) -> Tensor:
        anchor, target = pairs.anchor.features, pairs.target.features
        dim = anchor.shape[2]
        degrees = pairs.degrees(anchor.dtype)[..., None]
        # sum_j B_ij |a_i - t_j|^2, multiplied out so that no tensor has a vector for every pair.
        positive_sums = pairs.spread(target)
        squared_lengths = pairs.spread(target.square().sum(dim=-1, keepdim=True))
        distances = (degrees * anchor.square() - 2 * anchor * positive_sums).sum(dim=-1, keepdim=True) + squared_lengths
        invariance = ratio(*self.total(distances.sum() / dim, degrees.sum()))

        # The three parts are one tensor, so that they are sorted and gathered at once.
        is_paired = (degrees > 0).to(anchor.dtype)
        rows = torch.cat([anchor, ratio(positive_sums, degrees), is_paired], dim=-1)
        rows = rows.take_along_dim(self._order(pairs, distances, degrees), dim=1)
        if self.training:
            rows = distributed.gather_rows(rows)
        anchors, positives, present = rows.transpose(0, 1).split(dim, dim=-1)
        spread = self._hinge_and_covariances(anchors, present) + self._hinge_and_covariances(positives, present)
        return self.invariance * invariance + spread / 2

    @torch.no_grad()
    def _order(self, pairs: Pairs, distances: Tensor, degrees: Tensor) -> Tensor:
        """Return each image's anchors (N, M, 1), from the nearest to its positives to those without any."""
        if self.rank_by == "position":
            anchor_centers = geometry.centers(pairs.anchor.boxes).to(degrees.dtype)
            target_centers = geometry.centers(pairs.target.boxes).to(degrees.dtype)
            gaps = (anchor_centers - ratio(pairs.spread(target_centers), degrees)).norm(dim=-1, keepdim=True)
        else:
            gaps = ratio(distances, degrees)
        return gaps.masked_fill(degrees == 0, torch.inf).argsort(dim=1, stable=True)

    def _hinge_and_covariances(self, rows: Tensor, present: Tensor) -> Tensor:
        """Return the weighted terms of rows (places, images, D), averaged over the places that two images fill."""
        count = present.sum(dim=1, keepdim=True)
        rows = (rows - ratio((rows * present).sum(dim=1, keepdim=True), count)) * present
        rows = rows / (count - 1).clamp(min=1).sqrt()
        variances = rows.square().sum(dim=1)
        products = rows @ rows.mT if rows.shape[1] < rows.shape[2] else rows.mT @ rows  # both have the same norm
        covariances = (products.square().sum(dim=(1, 2)) - variances.square().sum(dim=1)) / rows.shape[2]
        hinge = (1 - (variances + _EPSILON).sqrt()).relu().mean(dim=1)
        counted = (count.flatten() > 1).to(rows.dtype)
        return ratio(((self.variance * hinge + self.covariance * covariances) * counted).sum(), counted.sum())
