"""The spectral contrastive loss (HaoChen et al., 2021; the paper's Eq. 1)."""

from typing import Literal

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


class SpectralLoss(DenseLoss):
    """-2 E[u . u+] + mu E[(u . u')^2], with positives u+ weighted by B and negatives u' drawn independently.

    With the patches as the rows of A and A', the sum of (u . u')^2 over all pairs is <A^T A, A'^T A'>. Time and
    memory are therefore linear in the number of patches, and ranks exchange only two D x D matrices.

    Args:
        negatives: Pairs of patches from the same "image", or from the whole "batch" on all devices.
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
        self.negatives, self.mu, self.normalize, self.exclude_positives = negatives, mu, normalize, exclude_positives

    def compute(self, pairs: Pairs) -> Tensor:
        dtype, dim = pairs.anchor.features.dtype, pairs.anchor.features.shape[2]
        counting = torch.float64 if self.exclude_positives else dtype  # large counts must then cancel exactly
        anchors, targets = (side.valid.sum(dim=1).to(counting) for side in pairs[:2])
        sums: tuple[Tensor, ...] = (pairs.degrees(dtype).sum(), *self._left_out(pairs))
        ranks = distributed.world_size() if self.training else 1
        if self.negatives == "batch" and ranks * max(side.valid.numel() for side in pairs[:2]) >= dim:
            *totals, first, second, anchors, targets = self.total(
                *sums, *self._moments(pairs), anchors.sum(), targets.sum()
            )
            repulsion, count = (first * second).sum(), anchors * targets
        else:
            anchor, target = self._embed(pairs.anchor), self._embed(pairs.target)
            sums += ((anchor * pairs.spread(target)).sum(),)
            if self.negatives == "image":
                *totals, repulsion, count = self.total(*sums, _squares_within_images(anchor, target), anchors @ targets)
            else:  # fewer vectors than dimensions, as in an image-level term: their products are the smaller matrix
                others = distributed.gather_rows(target) if self.training else target
                squares = (anchor.flatten(0, 1) @ others.flatten(0, 1).T).square().sum()
                *totals, repulsion, anchors, targets = self.total(*sums, squares, anchors.sum(), targets.sum())
                count = anchors * targets
        weight, left_out, left_out_count, attraction = totals
        return (self.mu * ratio(repulsion - left_out, count - left_out_count) - 2 * ratio(attraction, weight)).to(dtype)

    def collapsed(self, pairs: Pairs, length: float = 1.0) -> Tensor:
        return super().collapsed(pairs, self.mu**0.5)

    def _moments(self, pairs: Pairs) -> tuple[Tensor, Tensor, Tensor]:
        """The B-weighted sum of u . u+, and each side's A^T A."""
        few_patches = max(pairs.matrix.shape[-2:]) <= pairs.anchor.features.shape[2]  # B is no larger than they are
        if self.normalize == "sphere" and few_patches and not (pairs.matrix.is_sparse or pairs.matrix.requires_grad):
            return unit_moments(pairs)
        anchor, target = self._embed(pairs.anchor), self._embed(pairs.target)
        return (anchor * pairs.spread(target)).sum(), _moment(anchor.flatten(0, 1)), _moment(target.flatten(0, 1))

    def _left_out(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        """The sum of (u . u')^2 over the pairs that are not negatives, and their number."""
        nothing = pairs.anchor.features.new_zeros(())
        if not self.exclude_positives:
            return nothing, nothing
        anchor, target = (side._replace(features=self._embed(side)) for side in pairs[:2])
        positives = Pairs(anchor, target, pairs.matrix.bool())
        return per_anchor(_squares_of_positives, positives).sum(), positives.degrees(torch.float64).sum()

    def _embed(self, patches: Patches) -> Tensor:
        if self.normalize == "sphere":
            unit = F.normalize(patches.features, dim=-1)
        else:
            unit = patches.features / self.mu**0.5
            if self.normalize == "ball":
                unit = unit / unit.norm(dim=-1, keepdim=True).clamp(min=1)
        return unit * patches.valid[..., None]


def _squares_of_positives(pairs: Pairs) -> Tensor:
    products = pairs.anchor.features @ pairs.target.features.mT
    return (products.square() * (pairs.weights(products.dtype) > 0)).sum(dim=-1)


def _moment(rows: Tensor) -> Tensor:
    return rows.mT @ rows


def _squares_within_images(anchor: Tensor, target: Tensor) -> Tensor:
    """The sum of (u . u')^2 over same-image pairs, through whichever is smaller per image: D x D or M x M'."""
    if anchor.shape[1] * target.shape[1] < anchor.shape[2] ** 2:
        return (anchor @ target.mT).square().sum()
    return (_moment(anchor) * _moment(target)).sum()
