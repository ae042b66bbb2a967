"""The graph of all patches of all images, as far as the span of frozen features shows it (Theorem 2.4)."""

import math

import torch
from torch import Tensor, nn

from dclfw.base import distributed
from dclfw.core import geometry
from dclfw.core.types import Pairs, Patches

RIDGE = 0.03
"""The share of the features' mean variance that is added to every direction's, so that noise cannot rank high."""


_ROUNDING = 1e-7  # the share of the whole variance that sums in float32 cannot tell from none


class PairMoments(nn.Module):
    """Sums over pairs (p, q) by their weight in B, from which the graph's leading eigenvectors follow.

    With x centered on the pairs' mean, C = E[x_p x_p^T + x_q x_q^T] / 2 and S = E[x_p x_q^T + x_q x_p^T] / 2.

    Args:
        width: The features' number of channels, D.
    """

    weight: Tensor
    first: Tensor
    own: Tensor
    cross: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        shapes = {"weight": (), "first": (width,), "own": (width, width), "cross": (width, width)}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    @torch.no_grad()
    def add(self, pairs: Pairs, of_all_ranks: bool = False) -> None:
        """Add pairs whose sides hold the features x: this rank's, or those that all ranks give in the same call."""
        pairs = pairs.unmixed()
        anchors, targets = pairs.anchor.features, pairs.target.features
        anchor_degrees = pairs.degrees(anchors.dtype)
        target_degrees = Pairs(pairs.target, pairs.anchor, pairs.matrix.transpose(-1, -2)).degrees(anchors.dtype)
        anchor_first, anchor_own = _weighted_sums(anchors, anchor_degrees)
        target_first, target_own = _weighted_sums(targets, target_degrees)
        cross = (anchors.flatten(0, 1).T @ pairs.spread(targets).flatten(0, 1)).double()
        first, own = (anchor_first + target_first) / 2, (anchor_own + target_own) / 2
        sums = (anchor_degrees.double().sum(), first, own, (cross + cross.T) / 2)
        if of_all_ranks:
            sums = distributed.sum_over_ranks(*sums)  # type: ignore[assignment]
        for (name, old), added in zip(self.named_buffers(), sums, strict=True):
            setattr(self, name, old + added)

    def of_all_ranks(self) -> "PairMoments":
        """Return the sums of all ranks' moments."""
        total = PairMoments(len(self.first))
        for (name, _), sums in zip(self.named_buffers(), distributed.sum_over_ranks(*self.buffers()), strict=True):
            setattr(total, name, sums)
        return total

    def mean(self) -> Tensor:
        """Return the features' mean (D,) over both ends of all pairs."""
        return self.first / self.weight

    def solve(self, ridge: float = RIDGE) -> tuple[Tensor, Tensor]:
        """Return the descending Ritz values gamma (R,) and their directions w (D, R): S w = gamma (C + ridge) w.

        The directions have w^T (C + ridge) w = 1. Those in which the features do not vary are left out, and so is the
        graph's constant eigenvector, by the centering.
        """
        square_of_mean = self.mean().outer(self.mean())
        variances, axes = torch.linalg.eigh(self.own / self.weight - square_of_mean)
        rounding = _ROUNDING * (self.own / self.weight).trace()
        varies = variances > rounding
        whitening = axes[:, varies] * (variances[varies] + ridge * variances.mean()).rsqrt()
        values, vectors = torch.linalg.eigh(whitening.T @ (self.cross / self.weight - square_of_mean) @ whitening)
        return values.flip(0), with_fixed_signs(whitening @ vectors.flip(1))

    def gamma(self, k: int, ridge: float = RIDGE) -> float:
        """Return the estimate of gamma_{k+1}, or NaN if there are no pairs or fewer than k directions."""
        if not (self.weight > 0 and self.own.isfinite().all()):
            return math.nan
        values, _ = self.solve(ridge)
        return float(values[k - 1]) if k <= len(values) else math.nan


def with_fixed_signs(columns: Tensor) -> Tensor:
    """Turn each column so that its largest entry is positive. A solver's own choice depends on rounding."""
    return columns * columns.gather(0, columns.abs().argmax(dim=0, keepdim=True)).sign()


def with_features_of(pairs: Pairs, whole_maps: Tensor) -> Pairs | None:
    """Return the pairs with each patch's mean of the maps (N, D, h, w) of the whole images as its feature.

    The maps do not show a partner image, so pairs with one give None.
    """
    views = (side.by_image.view for side in (pairs.anchor, pairs.target))
    if any(view is not None and view.is_partner for view in views):
        return None
    return pairs._replace(anchor=_read(whole_maps, pairs.anchor), target=_read(whole_maps, pairs.target))


def _read(whole_maps: Tensor, patches: Patches) -> Patches:
    features = geometry.map_means(whole_maps, patches.by_image.boxes)
    return patches._replace(features=features.reshape(*patches.valid.shape, -1))


def _weighted_sums(features: Tensor, degrees: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sums of x and of x x^T over patches (N, M, D), weighted by their degrees (N, M)."""
    is_paired = degrees > 0
    rows = features[is_paired]
    weighted = rows * degrees[is_paired][:, None]
    return weighted.sum(dim=0, dtype=torch.float64), (weighted.T @ rows).double()
