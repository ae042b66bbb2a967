"""The spectral graph theory behind the diagnostics, in float64."""

import math
from typing import Any

import torch
from torch import Tensor

from dclfw.core import sparse

__all__ = [
    "bound",
    "circulant_spectrum",
    "components",
    "image_bound",
    "kronecker_spectrum",
    "label_error",
    "leading_spectrum",
    "normalized_adjacency",
    "patch_bound",
    "probe_error",
    "spectral_embedding",
    "spectrum",
]

_SHORT_SIDE = 2048  # up to which a sparse B is solved faster from its Gram matrix than iteratively
_NO_GAP = 1e-9  # a spectral gap 1 - mu below this counts as 0


def normalized_adjacency(matrix: Tensor) -> Tensor:
    """Return D^-1/2 B D'^-1/2 for (..., M, M'), with row sums D and column sums D'.

    Isolated nodes give zeros.
    """
    matrix = matrix.double()
    rows = matrix.sum(dim=-1, keepdim=True)
    cols = matrix.sum(dim=-2, keepdim=True)
    return matrix * torch.where(rows > 0, rows.rsqrt(), 0) * torch.where(cols > 0, cols.rsqrt(), 0)


def spectrum(matrix: Tensor, aligned: bool = True) -> Tensor:
    """Return mu_1 >= mu_2 >= ... of one strategy matrix (M, M'), so ``spectrum(B)[k]`` is mu_{k+1}.

    An aligned B is symmetrized and gives signed eigenvalues. An unaligned B is a bipartite graph and gives singular
    values. Isolated patches are dropped first, and zeros at the end bring the length to min(M, M').
    """
    matrix = matrix.to_dense().double()
    length = min(matrix.shape)
    _check_square(matrix, aligned)
    if aligned:
        matrix = (matrix + matrix.T) / 2
    connected = matrix[matrix.sum(dim=1) > 0][:, matrix.sum(dim=0) > 0]
    normalized = normalized_adjacency(connected)
    values = torch.linalg.eigvalsh(normalized).flip(0) if aligned else torch.linalg.svdvals(normalized)
    return torch.nn.functional.pad(values.clamp(-1, 1), (0, length - len(values)))


def leading_spectrum(matrix: Tensor, count: int, aligned: bool = True, grid: tuple[int, int] | None = None) -> Tensor:
    """Return ``spectrum(matrix, aligned)[:count]`` for a large B, on the CPU.

    A B that treats the rows and the columns of its ``grid`` apart, as any window does, is solved from those two
    factors. Any other sparse B is solved iteratively, to within 1e-7.
    """
    matrix = matrix.cpu()
    count = min(count, *matrix.shape)
    _check_square(matrix, aligned)
    if aligned and grid is not None and len(matrix) == grid[0] * grid[1]:
        factors = sparse.kronecker_factors(matrix, grid)
        if factors is not None and all(_is_plain_graph(factor, rtol=1e-12, atol=0) for factor in factors):
            return kronecker_spectrum(*factors)[:count]
    graph = sparse.undirected(matrix, aligned)
    if not len(graph) or not sparse.pays(len(graph.values()), matrix.numel()):
        return spectrum(matrix, aligned)[:count]
    if not aligned and min(matrix.shape) <= _SHORT_SIDE:
        return sparse.singular_values(matrix)[:count]
    values = sparse.top_eigenvalues(graph, count).clamp(-1 if aligned else 0, 1)
    return torch.nn.functional.pad(values, (0, count - len(values)))


def bound(alpha: float, mu: float) -> float:
    """Return 2 alpha / (1 - mu). It is NaN for 0 / 0 and infinite for any other division by 0."""
    if math.isnan(alpha) or math.isnan(mu):
        return math.nan
    if 1 - mu < _NO_GAP:
        return math.inf if alpha > 0 else math.nan
    return 2 * alpha / (1 - mu)


def components(matrix: Tensor, aligned: bool = True) -> int:
    """Return the number of B's connected components, isolated patches aside. With more than k, mu_{k+1} is 1."""
    return sparse.count_components(sparse.undirected(matrix, aligned))


def kronecker_spectrum(image_graph: Tensor, matrix: Tensor) -> Tensor:
    """Return gamma_1 >= gamma_2 >= ... of the patch graph A_I (x) B, from its factors (Lemmas 2.5 and 2.6)."""
    return torch.outer(spectrum(image_graph), spectrum(matrix)).flatten().sort(descending=True).values


def patch_bound(alpha: float, image_graph: Tensor, matrix: Tensor, k: int) -> float:
    """Return 2 alpha / (1 - gamma_{k+1}) for the patch graph A_I (x) B: Theorem 2.4 with its proof's constant."""
    return bound(alpha, _eigenvalue_after(kronecker_spectrum(image_graph, matrix), k))


def image_bound(epsilon: float, image_graph: Tensor, k: int) -> float:
    """Return 4 epsilon / (1 - lambda_{k+1}): Theorem 2.3 with its proof's constant.

    ``epsilon`` is the chance that an augmentation changes an image's label. A pair disagrees at most twice as often.
    """
    return bound(2 * epsilon, _eigenvalue_after(spectrum(image_graph), k))


def circulant_spectrum(patches: int, radius: int) -> Tensor:
    """Return the eigenvalues of ``Circulant(radius)`` by frequency j = 0, ..., m - 1, and so not sorted (Eq. 25).

    Value j falls as the radius grows while 2 * radius * j < m, which is the monotonicity of Theorem 2.8.
    """
    if not 0 <= 2 * radius < patches:
        raise ValueError(f"Eq. 25 needs 0 <= 2 * radius < patches, not radius {radius} with {patches} patches.")
    frequencies = torch.arange(patches, dtype=torch.float64)
    offsets = torch.arange(1, radius + 1)
    return (1 + 2 * torch.cos(2 * math.pi * frequencies[:, None] * offsets / patches).sum(dim=1)) / (1 + 2 * radius)


def label_error(adjacency: Tensor, labels: Tensor) -> float:
    """Return alpha of an explicit graph: the share of its weight that joins nodes of different ``labels``."""
    return float((adjacency.double() * (labels[:, None] != labels)).sum() / adjacency.double().sum())


def spectral_embedding(adjacency: Tensor, k: int) -> Tensor:
    """Return D^-1/2 times the top k eigenvectors (nodes, k), which span what the spectral loss learns (Appendix D)."""
    adjacency = adjacency.double()
    if not _is_plain_graph(adjacency) or not 0 < k <= len(adjacency):
        raise ValueError("A spectral embedding needs a symmetric graph without isolated nodes, and 0 < k <= nodes.")
    ascending = torch.linalg.eigh(normalized_adjacency(adjacency)).eigenvectors
    return ascending[:, -k:].flip(1) / adjacency.sum(dim=1, keepdim=True).sqrt()


def probe_error(adjacency: Tensor, labels: Tensor, k: int) -> float:
    """Return the error of a least-squares classifier on :func:`spectral_embedding`, with nodes weighted by degree.

    The error is at most 2 alpha / (1 - gamma_{k+1}): the classifier's squared error is at most half of that, and a
    node that it gets wrong has a squared error of at least 1/2.
    """
    degrees = adjacency.double().sum(dim=1)
    features = spectral_embedding(adjacency, k)
    classes = labels.unique()
    one_hot = labels[:, None] == classes
    # The features are orthonormal under the degrees, so least squares is a projection.
    scores = features @ (features.T @ (degrees[:, None] * one_hot))
    is_wrong = classes[scores.argmax(dim=1)] != labels
    return float(degrees[is_wrong].sum() / degrees.sum())


def _check_square(matrix: Tensor, aligned: bool) -> None:
    if aligned and matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"An aligned matrix is square, not {tuple(matrix.shape)}. Pass aligned=False.")


def _is_plain_graph(adjacency: Tensor, **tolerances: Any) -> bool:
    """Tell whether a matrix is symmetric and has no isolated node."""
    return torch.allclose(adjacency, adjacency.T, **tolerances) and bool((adjacency.sum(dim=1) > 0).all())


def _eigenvalue_after(values: Tensor, k: int) -> float:
    """Return eigenvalue number k + 1."""
    if not 0 <= k < len(values):
        raise ValueError(f"A graph of {len(values)} nodes has no eigenvalue number k + 1 = {k + 1}.")
    return float(values[k])
