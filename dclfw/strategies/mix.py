"""A weighted sum of strategies."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dclfw.base import distributed
from dclfw.base.errors import UserError, check_range
from dclfw.core import rows
from dclfw.core.types import Pairs, Patches
from dclfw.strategies.base import PairStrategy, refuse_learning


class Mix(PairStrategy):
    """Add the pairs of several strategies, of either scope. Each is first scaled to the same total over the batch.

    Args:
        strategies: The strategies, as in ``Mix([Across(40), Neighborhood(3)], [0.7, 0.3])``.
        weights: Each strategy's share of the sum. By default, all have the same.
    """

    checks_size = True  # each of its strategies does

    def __init__(self, strategies: Sequence[PairStrategy], weights: Sequence[float] | None = None) -> None:
        super().__init__()
        weights = [1.0] * len(strategies) if weights is None else weights
        if not strategies or len(weights) != len(strategies):
            raise UserError(
                f"A Mix needs one strategy or more, and a weight for each. This one has {len(strategies)} and "
                f"{len(weights)}."
            )
        for weight in weights:
            check_range("A Mix's weight", weight, open_low=True)
        self.strategies: Sequence[PairStrategy] = nn.ModuleList(strategies)  # type: ignore[assignment]
        self.shares = [weight / sum(weights) for weight in weights]
        self.scope = "set" if any(strategy.scope == "set" for strategy in strategies) else "image"
        self.aligned = any(strategy.aligned for strategy in strategies)
        self.needs_coordinates = any(strategy.needs_coordinates for strategy in strategies)

    @property
    def pairs_within_images(self) -> bool:
        return any(strategy.pairs_within_images for strategy in self.strategies)

    def check_pool(self, patches: int) -> None:
        for strategy in self.strategies:
            strategy.check_pool(patches)

    def matrix(self, anchor: Patches, target: Patches) -> Tensor:
        return self._sum([strategy(anchor, target).weights() for strategy in self.strategies], anchor)

    def forward(self, anchor: Patches, target: Patches) -> Pairs:
        if self.scope == "image":
            return super().forward(anchor, target)
        refuse_learning(self)
        matrices = []
        for strategy in self.strategies:
            if strategy.scope == "set":
                matrices.append(strategy(anchor, target).matrix)
            else:
                matrices.append(rows.placed(strategy(anchor.by_image, target.by_image), anchor, target))
        return Pairs(anchor, target, self._sum(matrices, anchor).coalesce(), aligned=False)

    def _sum(self, matrices: Sequence[Tensor], anchor: Patches) -> Tensor:
        """Return the weighted sum of the strategies' dense or sparse B, in which an anchor has a mean weight of 1."""
        sums = [(matrix.values() if matrix.is_sparse else matrix).sum().float() for matrix in matrices]
        totals = (anchor.valid.sum().float(), *sums)
        anchors, *sums = distributed.sum_over_ranks(*totals) if self.training else totals
        first, *others = (
            matrix.float() * (share * anchors / torch.where(total > 0, total, 1))
            for matrix, share, total in zip(matrices, self.shares, sums, strict=True)
        )
        return sum(others, first)
