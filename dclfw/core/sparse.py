"""Matrices that are too large to be dense. All are coalesced COO tensors."""

import math
import warnings

import torch
from torch import Tensor

LARGE = 1024
"""With more patches than this, a B that all images share is worth keeping sparse."""

_RESIDUAL = 1e-7  # each eigenvalue is right to within this
_SPARE_VECTORS = 16
_ROUNDS, _HIGHEST_DEGREE = 200, 100
_LARGEST_GAIN = math.acosh(1e7)  # of one vector over another in a round, or float64 would lose the weaker one


def pays(entries: int, size: int) -> bool:
    """Whether a matrix of this size has so few entries that it is faster sparse."""
    return 8 * entries <= size


def from_entries(rows: Tensor, cols: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The matrix with these entries. Repeated ones add up."""
    return torch.sparse_coo_tensor(torch.stack([rows, cols]), values, shape, check_invariants=False).coalesce()


def entries(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows, columns and float64 values of a dense or sparse matrix's non-zero entries."""
    matrix = matrix.to_sparse_coo().coalesce()
    present = matrix.values() != 0
    rows, cols = matrix.indices()[:, present]
    return rows, cols, matrix.values()[present].double()


def kron(first: Tensor, second: Tensor) -> Tensor:
    """The Kronecker product."""
    indices = first.indices()[:, :, None] * torch.tensor(second.shape)[:, None, None] + second.indices()[:, None]
    shape = (first.shape[0] * second.shape[0], first.shape[1] * second.shape[1])
    rows, cols = indices.flatten(1)
    return from_entries(rows, cols, (first.values()[:, None] * second.values()).flatten(), shape)


def kronecker_factors(matrix: Tensor, grid: tuple[int, int]) -> tuple[Tensor, Tensor] | None:
    """Dense matrices over the grid's rows and over its columns whose Kronecker product is ``matrix``, if any are."""
    rows, cols, values = entries(matrix)
    height, width = grid
    places = (rows // width * height + cols // width, rows % width * width + cols % width)
    down, across = (torch.bincount(place, values, side**2) for place, side in zip(places, grid, strict=True))
    across = across / values.sum()
    if len(values) != down.count_nonzero() * across.count_nonzero():
        return None
    if not torch.allclose(down[places[0]] * across[places[1]], values, rtol=1e-12, atol=0):
        return None
    return down.view(height, height), across.view(width, width)


def undirected(matrix: Tensor, aligned: bool) -> Tensor:
    """B + B^T, or for an unaligned B the bipartite graph of its rows and columns, without isolated nodes."""
    rows, cols, values = entries(matrix)
    nodes, ends = torch.stack([rows, cols if aligned else cols + matrix.shape[0]]).unique(return_inverse=True)
    return from_entries(ends.flatten(), ends.flip(0).flatten(), values.repeat(2), (len(nodes), len(nodes)))


def count_components(graph: Tensor) -> int:
    """Of an undirected graph."""
    rows, cols = graph.indices()
    root = torch.arange(len(graph), device=graph.device)
    while not torch.equal(root[rows], root[cols]):
        root = root.scatter_reduce(0, root[rows], root[cols], "amin")
        while not torch.equal(root, root[root]):
            root = root[root]
    return len(root.unique())


def top_eigenvalues(graph: Tensor, count: int) -> Tensor:
    """The largest eigenvalues of an undirected graph's normalized adjacency, or NaN if they do not converge.

    This is subspace iteration with a Chebyshev filter. Lanczos solvers such as ARPACK follow one vector, and so miss
    copies of a repeated eigenvalue, which every symmetric B has.
    """
    rows, cols, values = entries(graph)
    scale = torch.bincount(rows, values).rsqrt()
    with warnings.catch_warnings(action="ignore"):  # that CSR, which multiplies fastest, is in beta
        adjacency = from_entries(rows, cols, values * scale[rows] * scale[cols], graph.shape).to_sparse_csr()
    width = min(len(graph), count + max(_SPARE_VECTORS, count // 4))
    vectors = torch.randn(len(graph), width, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    for _ in range(_ROUNDS):
        basis = torch.linalg.qr(vectors).Q.contiguous()
        image = adjacency @ basis
        estimates, rotation = (part.flip(-1) for part in torch.linalg.eigh(basis.T @ image))
        vectors = basis @ rotation
        if (image @ rotation - vectors * estimates)[:, :count].norm(dim=0).max() < _RESIDUAL:
            return estimates[:count]
        # The cut stays below the wanted values even when a repeated one fills the whole block.
        cut = min(float(estimates[-1]), float(estimates[:count][-1]) - _HIGHEST_DEGREE**-2)
        vectors = _filtered(adjacency, vectors, max(cut, -0.9))
    return torch.full((min(count, width),), math.nan, dtype=torch.float64)


def _filtered(adjacency: Tensor, vectors: Tensor, cut: float) -> Tensor:
    """Apply the polynomial that stays within 1 from -1 to ``cut``, and rises fastest from there to 1."""
    center, radius = (cut - 1) / 2, (cut + 1) / 2
    degree = min(_HIGHEST_DEGREE, math.ceil(_LARGEST_GAIN / math.acosh((1 - center) / radius)))
    previous, current = vectors, (adjacency @ vectors - center * vectors) / radius
    for _ in range(degree - 1):
        following = torch.addmm(previous, adjacency, current, beta=-1, alpha=2 / radius)
        previous, current = current, following.add_(current, alpha=-2 * center / radius)
    return current
