"""The eigenvalue mu_{k+1} of the strategy matrix."""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dclfw import graph
from dclfw.base.errors import check_range
from dclfw.core import sparse
from dclfw.core.types import Pairs
from dclfw.metrics.sums import Sums

_PATCHES_PER_K = 8  # the paper's ratio


class _Solved(NamedTuple):
    """A spectrum that has been computed, with all that it depends on."""

    matrix: Tensor
    aligned: bool
    k: int | None
    """None if the spectrum is whole."""
    values: Tensor


_recently_solved: deque[_Solved] = deque(maxlen=8)


def default_k(dim: int, patches: int) -> int:
    """Return the projections' dimension or, where mu_{k+1} would then not exist, an eighth of the patches."""
    return dim if dim < patches else max(1, patches // _PATCHES_PER_K)


def distinct_matrices(pairs: Pairs) -> Iterator[tuple[Tensor, int]]:
    """Yield each image's B, if it has a pair, with the number of images that share it. A large B may be sparse."""
    pairs = pairs.unmixed()
    if pairs.matrix.dim() == 3:
        for matrix in pairs.weights(torch.float64).cpu():
            if matrix.any():
                yield matrix, 1
        return
    # The images share one B, and differ only in which of their patches are valid.
    shared = _in_cheaper_layout(pairs.matrix.cpu())
    validity = torch.cat([pairs.anchor.valid, pairs.target.valid], dim=1).cpu()
    patterns, counts = validity.unique(dim=0, return_counts=True)
    for pattern, count in zip(patterns, counts.tolist(), strict=True):
        valid_anchors, valid_targets = pattern.split(list(shared.shape))
        restricted = _restricted(shared, valid_anchors, valid_targets)
        if restricted is not None:
            yield restricted, count


def _in_cheaper_layout(matrix: Tensor) -> Tensor:
    """Return a matrix as dense or as sparse, whichever is solved faster."""
    if max(matrix.shape) <= sparse.LARGE:
        return matrix.to_dense()
    if not matrix.is_sparse and sparse.pays(int(matrix.count_nonzero()), matrix.numel()):
        return matrix.to_sparse()
    return matrix


def _restricted(matrix: Tensor, valid_anchors: Tensor, valid_targets: Tensor) -> Tensor | None:
    """Return B without the pairs of invalid patches, or None if no pair is left."""
    if matrix.is_sparse:
        rows, cols, values = sparse.entries(matrix)
        kept = valid_anchors[rows] & valid_targets[cols]
        return sparse.from_entries(rows[kept], cols[kept], values[kept], matrix.shape) if kept.any() else None
    restricted = matrix * valid_anchors[:, None] * valid_targets
    return restricted if restricted.any() else None


def spectrum_of(matrix: Tensor, pairs: Pairs, k: int) -> Tensor:
    """Return the spectrum of one of the pairs' distinct matrices: whole, or up to mu_{k+1} if the matrix is sparse.

    A B that all images share is solved only the first time that it is met.
    """
    up_to = k if matrix.is_sparse else None
    for solved in _recently_solved:
        if solved.aligned == pairs.aligned and solved.k == up_to and _equal(solved.matrix, matrix):
            return solved.values
    if matrix.is_sparse:
        values = graph.leading_spectrum(matrix, k + 1, pairs.aligned, pairs.anchor.grid)
    else:
        values = graph.spectrum(matrix, pairs.aligned)
    if pairs.matrix.dim() == 2:
        _recently_solved.append(_Solved(matrix, pairs.aligned, up_to, values))
    return values


def _equal(first: Tensor, second: Tensor) -> bool:
    if first.shape != second.shape:
        return False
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
        """Return the k that is used for these pairs."""
        if self.k is not None:
            return self.k
        return default_k(pairs.target.features.shape[-1], min(pairs.matrix.shape[-2:]))

    def update(self, pairs: Pairs) -> None:
        k = self.k_for(pairs)
        pairs = pairs.unmixed()
        self.add(0, 0, k, 1)
        if k < min(pairs.matrix.shape[-2:]):
            for matrix, count in distinct_matrices(pairs):
                self.add(count * spectrum_of(matrix, pairs, k)[k], count, 0, 0)

    def compute(self) -> dict[str, Tensor]:
        mu_sum, images, k_sum, batches = self.sums
        # Rounding takes off the solver's noise, so that an exact 0 or 1 is logged as one. Adding 0 turns -0 into 0.
        return {"mu_k1": (mu_sum / images).round(decimals=12) + 0, "k": k_sum / batches}
