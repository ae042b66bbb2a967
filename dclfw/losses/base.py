"""The loss interface."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from dclfw.base import distributed
from dclfw.core.component import Component
from dclfw.core.types import Pairs, Patches

_BLOCK = 2**22  # entries of a sparse B that are dense at one time


class DenseLoss(Component, nn.Module):
    """Scores positive pairs. A subclass implements :meth:`compute`.

    In training mode a loss may look across ranks. In eval mode it must read its own batch alone.
    """

    stops_gradient: ClassVar[bool] = False
    """Whether the target side gets no gradient even without a teacher."""

    takes_pools: ClassVar[bool] = True
    """Whether the loss can score pairs that span images, whose target side is a pool that all ranks share."""

    @property
    def needs_image_negatives(self) -> bool:
        """Whether the loss is meaningless when all patches of an image are positives of each other."""
        return False

    @property
    def reads_own_view(self) -> bool:
        """Whether the loss needs ``pairs.own_view``."""
        return False

    def build(self, dim: int) -> None:
        """Create any state for projections of width ``dim``."""

    def compute(self, pairs: Pairs) -> Tensor:
        """Return the loss, a scalar. Features come in at least float32, and autocast is off."""
        raise NotImplementedError

    def update(self, targets: Sequence[Patches]) -> None:
        """Update any state from the target side's projections, once per training batch, after the loss."""

    def forward(self, pairs: Pairs) -> Tensor:
        pairs = pairs._replace(anchor=_widened(pairs.anchor), target=_widened(pairs.target))
        if pairs.own_view is not None:
            pairs = pairs._replace(own_view=_widened(pairs.own_view))
        with torch.autocast(pairs.anchor.features.device.type, enabled=False):
            return self.compute(pairs)

    def collapsed(self, pairs: Pairs, length: float = 1.0) -> Tensor:
        """Return the loss that ``pairs`` would have if every projection were the same vector of this ``length``."""
        pairs = pairs._replace(anchor=_constant(pairs.anchor, length), target=_constant(pairs.target, length))
        if pairs.own_view is not None:
            pairs = pairs._replace(own_view=pairs.anchor)
        return self(pairs)

    def total(self, *sums: Tensor) -> tuple[Tensor, ...]:
        """Return sums over this rank's batch as sums over the global batch. In eval mode they stay as they are."""
        return distributed.sum_over_ranks(*sums) if self.training else sums


def ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """Return ``numerator / denominator``, where the mean of nothing is a 0 that stays attached to the graph."""
    return numerator * (denominator > 0) / torch.where(denominator > 0, denominator, 1)


def per_anchor(function: Callable[[Pairs], Tensor], pairs: Pairs) -> Tensor:
    """Return ``function(pairs)``, which is (N, M, ...) and may make B dense.

    A large sparse B is taken in blocks of rows, and each block is computed again for the gradient.
    """
    anchors = pairs.anchor.valid.shape[1]
    step = max(1, _BLOCK // pairs.target.valid.numel())
    if not pairs.matrix.is_sparse or anchors <= step:
        return function(pairs)

    def block(start: int) -> Tensor:
        with torch.autocast(pairs.matrix.device.type, enabled=False):
            return function(pairs.of_anchors(start, min(step, anchors - start)))

    return torch.cat([checkpoint(block, start, use_reentrant=False) for start in range(0, anchors, step)], dim=1)


def _widened(patches: Patches) -> Patches:
    """Return the patches with features in at least float32."""
    return patches._replace(features=patches.features.to(torch.promote_types(patches.features.dtype, torch.float32)))


def _constant(patches: Patches, length: float) -> Patches:
    """Return the patches with one vector of this length in place of every feature."""
    value = length * patches.features.shape[-1] ** -0.5
    return patches._replace(features=torch.full_like(patches.features, value, dtype=torch.float32))
