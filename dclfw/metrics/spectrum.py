"""The eigenvalue mu_{k+1} of the strategy matrix."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dclfw import graph
from dclfw.errors import check_range
from dclfw.metrics.sums import Sums
from dclfw.types import Pairs


def default_k(dim: int, patches: int) -> int:
    """The projections' dimension or, where mu_{k+1} would then not exist, the paper's ratio of k to the patches."""
    return dim if dim < patches else max(1, patches // 8)


def distinct_matrices(pairs: Pairs) -> Iterator[tuple[Tensor, int]]:
    """Each image's dense B, if it has a pair at all, with the number of images that share it."""
    pairs = pairs.unmixed()
    rows = pairs.anchor.valid.shape[1]
    if pairs.matrix.dim() == 3:
        found = [(matrix, 1) for matrix in pairs.weights(torch.float64)]
    else:
        shared = pairs.matrix.to_dense().double()
        masks, counts = torch.cat([pairs.anchor.valid, pairs.target.valid], dim=1).unique(dim=0, return_counts=True)
        found = [
            (shared * mask[:rows, None] * mask[rows:], int(count)) for mask, count in zip(masks, counts, strict=True)
        ]
    return ((matrix.cpu(), count) for matrix, count in found if matrix.any())


class MuK1(Sums):
    """``mu_k1``, the (k+1)-th value of B's spectrum, averaged over the images that have a pair, and the ``k`` used.

    Args:
        k: By default the projections' dimension, or an eighth of the patches where that is not below their number.
    """

    higher_is_better = False

    def __init__(self, k: int | None = None, **kwargs: Any) -> None:
        super().__init__(4, **kwargs)
        if k is not None:
            check_range("k", k, 1)
        self.k = k
        self._solved: tuple[Tensor, bool, Tensor] | None = None

    def update(self, pairs: Pairs) -> None:
        patches = min(pairs.matrix.shape[-2:])
        k = self.k or default_k(pairs.target.features.shape[-1], patches)
        self.add(0, 0, k, 1)
        if k < patches:
            for matrix, count in distinct_matrices(pairs):
                self.add(count * self._spectrum(matrix, pairs.aligned)[k], count, 0, 0)

    def compute(self) -> dict[str, Tensor]:
        # Rounding takes off the solver's noise, so that an exact 0 or 1 is logged as one.
        return {"mu_k1": (self.sums[0] / self.sums[1]).round(decimals=12) + 0, "k": self.sums[2] / self.sums[3]}

    def _spectrum(self, matrix: Tensor, aligned: bool) -> Tensor:
        """A B that does not change is solved once."""
        if self._solved is None or self._solved[1] != aligned or not torch.equal(self._solved[0], matrix):
            self._solved = matrix, aligned, graph.spectrum(matrix, aligned)
        return self._solved[2]
