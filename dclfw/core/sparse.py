"""Matrices that are too large to be dense. All are coalesced COO tensors."""

import math
import warnings

import torch
from torch import Tensor

LARGE = 1024
"""With more patches than this, a B that all images share is worth keeping sparse."""

_RESIDUAL = 1e-7  # each eigenvalue is right to within this
_SPARE_VECTORS = 16
_ROUNDS = 200
_HIGHEST_DEGREE = 100  # of the filter's polynomial
_LOWEST_CUT = -0.9  # which leaves the filter an interval to damp
_COST_OF_AN_ENTRY = 8  # in a sparse matrix, as a multiple of its cost in a dense one
_FEW_ENTRIES = 0.03  # the share below which a small matrix repays being made sparse for one product and its gradient
_LARGEST_GAIN = math.acosh(1e7)  # of one vector over another in a round, or float64 would lose the weaker one


def pays(entries: int, size: int) -> bool:
    """Tell whether a matrix with ``size`` places has so few entries that it is faster sparse."""
    return _COST_OF_AN_ENTRY * entries <= size


def if_faster(matrix: Tensor) -> Tensor:
    """Return a matrix of mostly zeros as a sparse one. On a GPU it stays dense, as counting would make a step wait."""
    is_half = matrix.itemsize < 4  # in which a sparse product, unlike a dense one, would also add up
    if matrix.is_sparse or not matrix.is_cpu or matrix.requires_grad or is_half:
        return matrix
    return matrix.to_sparse_coo() if matrix.count_nonzero() <= _FEW_ENTRIES * matrix.numel() else matrix


def from_entries(rows: Tensor, cols: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return the matrix with these entries. Repeated entries add up."""
    return torch.sparse_coo_tensor(torch.stack([rows, cols]), values, shape, check_invariants=False).coalesce()


def entries(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the rows, columns and float64 values of a dense or sparse matrix's non-zero entries."""
    matrix = matrix.to_sparse_coo().coalesce()
    present = matrix.values() != 0
    rows, cols = matrix.indices()[:, present]
    return rows, cols, matrix.values()[present].double()


def product(first: Tensor, second: Tensor) -> Tensor:
    """Return the matrix product of two sparse matrices, in float64."""
    with warnings.catch_warnings(action="ignore"):  # that CSR, which torch multiplies them in, is in beta
        return torch.sparse.mm(first.double().coalesce(), second.double().coalesce()).coalesce()


def kron(first: Tensor, second: Tensor) -> Tensor:
    """Return the Kronecker product of two sparse matrices."""
    block_corners = first.indices()[:, :, None] * torch.tensor(second.shape)[:, None, None]
    rows, cols = (block_corners + second.indices()[:, None]).flatten(1)
    values = (first.values()[:, None] * second.values()).flatten()
    shape = (first.shape[0] * second.shape[0], first.shape[1] * second.shape[1])
    return from_entries(rows, cols, values, shape)


def kronecker_factors(matrix: Tensor, grid: tuple[int, int]) -> tuple[Tensor, Tensor] | None:
    """Return dense matrices over the grid's rows and its columns whose Kronecker product is ``matrix``, or None."""
    rows, cols, values = entries(matrix)
    height, width = grid
    # Each entry has a place in both flattened factors. If the factors exist, they are the sums by those places.
    down_places = rows // width * height + cols // width
    across_places = rows % width * width + cols % width
    down = torch.bincount(down_places, values, height**2)
    across = torch.bincount(across_places, values, width**2) / values.sum()
    if len(values) != down.count_nonzero() * across.count_nonzero():
        return None
    if not torch.allclose(down[down_places] * across[across_places], values, rtol=1e-12, atol=0):
        return None
    return down.view(height, height), across.view(width, width)


def undirected(matrix: Tensor, aligned: bool) -> Tensor:
    """Return B + B^T, or for an unaligned B the bipartite graph of its rows and columns, less isolated nodes."""
    rows, cols, values = entries(matrix)
    if not aligned:
        cols = cols + matrix.shape[0]
    nodes, ends = torch.stack([rows, cols]).unique(return_inverse=True)
    return from_entries(ends.flatten(), ends.flip(0).flatten(), values.repeat(2), (len(nodes), len(nodes)))


def count_components(graph: Tensor) -> int:
    """Return the number of connected components of an undirected graph.

    Each node points to a root. Every round hangs each root on the lowest root that an edge joins it to.
    """
    rows, cols = graph.indices()
    root = torch.arange(len(graph), device=graph.device)
    while not torch.equal(root[rows], root[cols]):
        root = root.scatter_reduce(0, root[rows], root[cols], "amin")
        while not torch.equal(root, root[root]):
            root = root[root]
    return len(root.unique())


def singular_values(matrix: Tensor) -> Tensor:
    """Return the descending singular values of a normalized B, from the Gram matrix of its shorter side."""
    rows, cols, values = entries(matrix if matrix.shape[0] <= matrix.shape[1] else matrix.t())
    values = values / (torch.bincount(rows, values)[rows] * torch.bincount(cols, values)[cols]).sqrt()
    normalized = from_entries(rows, cols, values, tuple(sorted(matrix.shape)))
    return torch.linalg.eigvalsh(product(normalized, normalized.t()).to_dense()).flip(0).clamp(0, 1).sqrt()


def top_eigenvalues(graph: Tensor, count: int) -> Tensor:
    """Return the largest eigenvalues of an undirected graph's normalized adjacency, or NaN if they do not converge.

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
        mapped = adjacency @ basis
        ascending = torch.linalg.eigh(basis.T @ mapped)
        estimates = ascending.eigenvalues.flip(-1)
        rotation = ascending.eigenvectors.flip(-1)
        vectors = basis @ rotation
        residuals = (mapped @ rotation - vectors * estimates)[:, :count].norm(dim=0)
        if residuals.max() < _RESIDUAL:
            return estimates[:count]
        # The cut stays below the wanted values even when a repeated one fills the whole block.
        cut = min(float(estimates[-1]), float(estimates[:count][-1]) - _HIGHEST_DEGREE**-2)
        vectors = _filtered(adjacency, vectors, max(cut, _LOWEST_CUT))
    return torch.full((min(count, width),), math.nan, dtype=torch.float64)


def _filtered(adjacency: Tensor, vectors: Tensor, cut: float) -> Tensor:
    """Apply the polynomial that stays within 1 from -1 to ``cut``, and rises fastest from there to 1."""
    center = (cut - 1) / 2
    radius = (cut + 1) / 2
    degree = min(_HIGHEST_DEGREE, math.ceil(_LARGEST_GAIN / math.acosh((1 - center) / radius)))
    previous = vectors
    current = (adjacency @ vectors - center * vectors) / radius
    for _ in range(degree - 1):
        following = torch.addmm(previous, adjacency, current, beta=-1, alpha=2 / radius)
        previous, current = current, following.add_(current, alpha=-2 * center / radius)
    return current
