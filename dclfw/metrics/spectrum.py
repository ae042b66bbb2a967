"""The eigenvalue mu_{k+1} of the strategy matrix."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dclfw import graph
from dclfw.base.errors import check_range
from dclfw.core import sparse
from dclfw.core.types import Pairs
from dclfw.metrics.sums import Sums

_solved: deque[tuple[Tensor, tuple[bool, int], Tensor]] = deque(maxlen=8)


def default_k(dim: int, patches: int) -> int:
    """The projections' dimension or, where mu_{k+1} would then not exist, the paper's ratio of k to the patches."""
    return dim if dim < patches else max(1, patches // 8)


def distinct_matrices(pairs: Pairs) -> Iterator[tuple[Tensor, int]]:
    """Each image's B, if it has a pair at all, with the number of images that share it. A large one may be sparse."""
    pairs = pairs.unmixed()
    if pairs.matrix.dim() == 3:
        yield from ((matrix, 1) for matrix in pairs.weights(torch.float64).cpu() if matrix.any())
        return
    shared, anchors = pairs.matrix.cpu(), pairs.matrix.shape[0]
    if min(shared.shape) <= sparse.LARGE:
        shared = shared.to_dense()
    elif not shared.is_sparse and sparse.pays(int(shared.count_nonzero()), shared.numel()):
        shared = shared.to_sparse()
    masks, counts = torch.cat([pairs.anchor.valid, pairs.target.valid], dim=1).cpu().unique(dim=0, return_counts=True)
    for mask, count in zip(masks, counts.tolist(), strict=True):
        if shared.is_sparse:
            rows, cols, values = sparse.entries(shared)
            if (kept := mask[rows] & mask[anchors + cols]).any():
                yield sparse.from_entries(rows[kept], cols[kept], values[kept], shared.shape), count
        elif (matrix := shared * mask[:anchors, None] * mask[anchors:]).any():
            yield matrix, count


def spectrum_of(matrix: Tensor, pairs: Pairs, k: int) -> Tensor:
    """The spectrum of one of the pairs' distinct matrices: whole, or up to mu_{k+1} if it is sparse.

    A B that all images share is solved only the first time that it is met.
    """
    question = pairs.aligned, k if matrix.is_sparse else 0
    for earlier, asked, values in _solved:
        if asked == question and earlier.shape == matrix.shape and _equal(earlier, matrix):
            return values
    if matrix.is_sparse:
        values = graph.leading_spectrum(matrix, k + 1, pairs.aligned, pairs.anchor.grid)
    else:
        values = graph.spectrum(matrix, pairs.aligned)
    if pairs.matrix.dim() == 2:
        _solved.append((matrix, question, values))
    return values


def _equal(first: Tensor, second: Tensor) -> bool:
    if first.is_sparse and second.is_sparse:
        return torch.equal(first.indices(), second.indices()) and torch.equal(first.values(), second.values())
    return (first.layout, first.dtype) == (second.layout, second.dtype) and torch.equal(first, second)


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

    def k_for(self, pairs: Pairs) -> int:
        return self.k or default_k(pairs.target.features.shape[-1], min(pairs.matrix.shape[-2:]))

    def update(self, pairs: Pairs) -> None:
        pairs, k = pairs.unmixed(), self.k_for(pairs)
        self.add(0, 0, k, 1)
        if k < min(pairs.matrix.shape[-2:]):
            for matrix, count in distinct_matrices(pairs):
                self.add(count * spectrum_of(matrix, pairs, k)[k], count, 0, 0)

    def compute(self) -> dict[str, Tensor]:
        # Rounding takes off the solver's noise, so that an exact 0 or 1 is logged as one.
        return {"mu_k1": (self.sums[0] / self.sums[1]).round(decimals=12) + 0, "k": self.sums[2] / self.sums[3]}
