"""The spectral contrastive loss (HaoChen et al., 2021; the paper's Eq. 1)."""

from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base import distributed
from dclfw.base.errors import check_choice, check_range
from dclfw.core.types import Pairs, Patches
from dclfw.losses.base import DenseLoss, per_anchor, ratio
from dclfw.losses.moments import unit_moments

SpectralNegatives = Literal["image", "batch"]
Normalization = Literal["sphere", "ball", "none"]


class _Sums(NamedTuple):
    """The sums over the global batch that the loss is made of."""

    weight: Tensor
    """Of B."""
    left_out: Tensor
    """Of (u . u')^2, over the pairs that are excluded from the negatives."""
    left_out_count: Tensor
    attraction: Tensor
    """Of u . u+, weighted by B."""
    repulsion: Tensor
    """Of (u . u')^2, over all pairs that could be negatives."""
    pair_count: Tensor


class SpectralLoss(DenseLoss):
    """-2 E[u . u+] + mu E[(u . u')^2], with positives u+ weighted by B and negatives u' drawn independently.

    With the patches as the rows of A and A', the sum of (u . u')^2 over all pairs is <A^T A, A'^T A'>. Time and
    memory are therefore linear in the number of patches, and ranks exchange only two D x D matrices.

    Args:
        negatives: Pairs of patches from the same "image", or from the whole "batch" on all devices. With pairs across
            images, the batch is the whole pool.
        mu: The weight of the repulsion.
        normalize: u is the projection z at unit length ("sphere"), z / sqrt(mu) shortened to at most unit length
            ("ball"), or z / sqrt(mu) ("none"). With "none" and mu = 1 this is Eq. 1.
        exclude_positives: Whether to leave the positives out of the negatives. An empty set of negatives adds 0.
    """

    def __init__(
        self,
        negatives: SpectralNegatives = "batch",
        mu: float = 1.0,
        normalize: Normalization = "sphere",
        exclude_positives: bool = False,
    ) -> None:
        super().__init__()
        check_choice("The spectral loss's negatives", negatives, ("image", "batch"))
        check_choice("normalize", normalize, ("sphere", "ball", "none"))
        check_range("mu", mu, open_low=True)
        self.negatives = negatives
        self.mu = mu
        self.normalize = normalize
        self.exclude_positives = exclude_positives

    def compute(self, pairs: Pairs) -> Tensor:
        ranks = distributed.world_size() if self.training else 1
        vectors = ranks * max(pairs.anchor.valid.numel(), pairs.target.valid.numel())
        if pairs.spans_images:
            sums = self._sums_of_pool(pairs)
        elif self.negatives == "image":
            sums = self._sums_within_images(pairs)
        elif vectors >= pairs.anchor.features.shape[2]:
            sums = self._sums_by_moments(pairs)
        else:
            sums = self._sums_by_products(pairs)
        repulsion = ratio(sums.repulsion - sums.left_out, sums.pair_count - sums.left_out_count)
        loss = self.mu * repulsion - 2 * ratio(sums.attraction, sums.weight)
        return loss.to(pairs.anchor.features.dtype)

    def collapsed(self, pairs: Pairs, length: float = 1.0) -> Tensor:
        return super().collapsed(pairs, self.mu**0.5)

    def _sums_within_images(self, pairs: Pairs) -> _Sums:
        """Return the sums for negatives from the same image."""
        of_positives = self._sums_of_positives(pairs)
        anchor = self._embed(pairs.anchor)
        target = self._embed(pairs.target)
        attraction = (anchor * pairs.spread(target)).sum()
        count = self._counts(pairs.anchor) @ self._counts(pairs.target)
        return _Sums(*self.total(*of_positives, attraction, _squares_within_images(anchor, target), count))

    def _sums_of_pool(self, pairs: Pairs) -> _Sums:
        """Return the sums for pairs that span images. Each rank has all targets, and adds its own anchors."""
        anchor = pairs.anchor._replace(features=self._embed(pairs.anchor))
        pool = pairs.target._replace(features=self._embed(pairs.target))
        embedded = Pairs(anchor, pool, pairs.matrix)
        attraction = (anchor.features * pairs.spread(pool.features)).sum()
        weight = pairs.degrees(attraction.dtype).sum()
        if self.negatives == "image":
            repulsion, count = per_anchor(self._squares_in_own_image, embedded).sum(dim=(0, 1))
            nothing = weight.new_zeros(())
            return _Sums(*self.total(weight, nothing, nothing, attraction, repulsion, count))
        repulsion = (_moment(anchor.features[0]) * _moment(pool.features[0])).sum()
        count = self._counts(anchor) @ self._counts(pool)
        return _Sums(*self.total(*self._sums_of_positives(pairs), attraction, repulsion, count))

    def _squares_in_own_image(self, pairs: Pairs) -> Tensor:
        """Return (1, M, 2): each anchor's sum of (u . u')^2 over the pool's negatives in its image, and their count."""
        is_negative = pairs.in_one_image() & pairs.anchor.valid[:, :, None] & pairs.target.valid[:, None, :]
        if self.exclude_positives:
            is_negative &= pairs.weights() == 0
        squares = (pairs.anchor.features @ pairs.target.features.mT).square() * is_negative
        return torch.stack([squares.sum(dim=-1), is_negative.sum(dim=-1, dtype=squares.dtype)], dim=-1)

    def _sums_by_moments(self, pairs: Pairs) -> _Sums:
        """Return the sums for negatives from the whole batch, through each side's D x D matrix A^T A."""
        of_positives = self._sums_of_positives(pairs)
        counts = self._counts(pairs.anchor).sum(), self._counts(pairs.target).sum()
        totals = self.total(*of_positives, *self._moments(pairs), *counts)
        weight, left_out, left_out_count, attraction, anchor_moment, target_moment, anchors, targets = totals
        repulsion = (anchor_moment * target_moment).sum()
        return _Sums(weight, left_out, left_out_count, attraction, repulsion, anchors * targets)

    def _sums_by_products(self, pairs: Pairs) -> _Sums:
        """Return the same through all dot products, the smaller matrix if there are fewer vectors than channels."""
        of_positives = self._sums_of_positives(pairs)
        anchor = self._embed(pairs.anchor)
        target = self._embed(pairs.target)
        attraction = (anchor * pairs.spread(target)).sum()
        others = distributed.gather_rows(target) if self.training else target
        squares = (anchor.flatten(0, 1) @ others.flatten(0, 1).T).square().sum()
        counts = self._counts(pairs.anchor).sum(), self._counts(pairs.target).sum()
        totals = self.total(*of_positives, attraction, squares, *counts)
        weight, left_out, left_out_count, attraction, repulsion, anchors, targets = totals
        return _Sums(weight, left_out, left_out_count, attraction, repulsion, anchors * targets)

    def _counts(self, patches: Patches) -> Tensor:
        """Return each image's number of valid patches (N,)."""
        # The positives' count is subtracted from a product of these, and large counts must then cancel exactly.
        dtype = torch.float64 if self.exclude_positives else patches.features.dtype
        return patches.valid.sum(dim=1).to(dtype)

    def _moments(self, pairs: Pairs) -> tuple[Tensor, Tensor, Tensor]:
        """Return the B-weighted sum of u . u+, and each side's A^T A."""
        matrix = pairs.matrix
        is_small = max(matrix.shape[-2:]) <= pairs.anchor.features.shape[2]  # no larger than the features
        if self.normalize == "sphere" and is_small and not matrix.is_sparse and not matrix.requires_grad:
            return unit_moments(pairs)
        anchor = self._embed(pairs.anchor)
        target = self._embed(pairs.target)
        return (anchor * pairs.spread(target)).sum(), _moment(anchor.flatten(0, 1)), _moment(target.flatten(0, 1))

    def _sums_of_positives(self, pairs: Pairs) -> tuple[Tensor, Tensor, Tensor]:
        """Return this rank's ``weight``, ``left_out`` and ``left_out_count``."""
        weight = pairs.degrees(pairs.anchor.features.dtype).sum()
        if not self.exclude_positives:
            nothing = pairs.anchor.features.new_zeros(())
            return weight, nothing, nothing
        anchor = pairs.anchor._replace(features=self._embed(pairs.anchor))
        target = pairs.target._replace(features=self._embed(pairs.target))
        positives = Pairs(anchor, target, pairs.matrix.bool())
        return weight, per_anchor(_squares_of_positives, positives).sum(), positives.degrees(torch.float64).sum()

    def _embed(self, patches: Patches) -> Tensor:
        """Return u (N, M, D) for the valid patches, and 0 for the others."""
        if self.normalize == "sphere":
            unit = F.normalize(patches.features, dim=-1)
        else:
            unit = patches.features / self.mu**0.5
            if self.normalize == "ball":
                unit = unit / unit.norm(dim=-1, keepdim=True).clamp(min=1)
        return unit * patches.valid[..., None]


def _squares_of_positives(pairs: Pairs) -> Tensor:
    """Return each anchor's sum (N, M) of (u . u+)^2 over its positives."""
    products = pairs.anchor.features @ pairs.target.features.mT
    return (products.square() * (pairs.weights(products.dtype) > 0)).sum(dim=-1)


def _moment(rows: Tensor) -> Tensor:
    return rows.mT @ rows


def _squares_within_images(anchor: Tensor, target: Tensor) -> Tensor:
    """Return the sum of (u . u')^2 over same-image pairs, through the smaller matrix: D x D or M x M'."""
    if anchor.shape[1] * target.shape[1] < anchor.shape[2] ** 2:
        return (anchor @ target.mT).square().sum()
    return (_moment(anchor) * _moment(target)).sum()
