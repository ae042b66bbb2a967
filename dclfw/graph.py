"""The spectral graph theory behind the diagnostics, in float64."""

import math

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

_NO_GAP = 1e-9  # a spectral gap 1 - mu below this counts as 0


def normalized_adjacency(matrix: Tensor) -> Tensor:
    """D^-1/2 B D'^-1/2 for (..., M, M'), with row sums D and column sums D'. Isolated nodes give zeros."""
    matrix = matrix.double()
    rows, cols = matrix.sum(dim=-1, keepdim=True), matrix.sum(dim=-2, keepdim=True)
    return matrix * torch.where(rows > 0, rows.rsqrt(), 0) * torch.where(cols > 0, cols.rsqrt(), 0)


def spectrum(matrix: Tensor, aligned: bool = True) -> Tensor:
    """mu_1 >= mu_2 >= ... of one strategy matrix (M, M'), so ``spectrum(B)[k]`` is mu_{k+1}.

    An aligned B is symmetrized and gives signed eigenvalues. An unaligned B is a bipartite graph and gives singular
    values. Isolated patches are dropped first, and zeros at the end bring the length to min(M, M').
    """
    matrix = (matrix.to_dense() if matrix.is_sparse else matrix).double()
    length = min(matrix.shape)
    _check_square(matrix, aligned)
    if aligned:
        matrix = (matrix + matrix.T) / 2
    normalized = normalized_adjacency(matrix[matrix.sum(dim=1) > 0][:, matrix.sum(dim=0) > 0])
    values = torch.linalg.eigvalsh(normalized).flip(0) if aligned else torch.linalg.svdvals(normalized)
    return torch.nn.functional.pad(values.clamp(-1, 1), (0, length - len(values)))


def leading_spectrum(matrix: Tensor, count: int, aligned: bool = True, grid: tuple[int, int] | None = None) -> Tensor:
    """``spectrum(matrix, aligned)[:count]`` for a large B, on the CPU.

    A B that treats the rows and the columns of its ``grid`` apart, as any window does, is solved from those two
    factors. Any other sparse B is solved iteratively, to within 1e-7.
    """
    matrix, count = matrix.cpu(), min(count, *matrix.shape)
    _check_square(matrix, aligned)
    if aligned and grid is not None and matrix.shape == (grid[0] * grid[1],) * 2:
        factors = sparse.kronecker_factors(matrix, grid)
        if factors and all(torch.allclose(part, part.T, 1e-12, 0) and part.any(dim=1).all() for part in factors):
            return kronecker_spectrum(*factors)[:count]
    graph = sparse.undirected(matrix, aligned)
    if not len(graph) or not sparse.pays(len(graph.values()), matrix.numel()):
        return spectrum(matrix, aligned)[:count]
    values = sparse.top_eigenvalues(graph, count).clamp(-1 if aligned else 0, 1)
    return torch.nn.functional.pad(values, (0, count - len(values)))


def bound(alpha: float, mu: float) -> float:
    """2 alpha / (1 - mu). It is NaN for 0 / 0 and infinite for any other division by 0."""
    if math.isnan(alpha) or math.isnan(mu):
        return math.nan
    if 1 - mu < _NO_GAP:
        return math.inf if alpha > 0 else math.nan
    return 2 * alpha / (1 - mu)


def components(matrix: Tensor, aligned: bool = True) -> int:
    """The number of connected components of B, isolated patches aside. With more than k of them, mu_{k+1} is 1."""
    return sparse.count_components(sparse.undirected(matrix, aligned))


def kronecker_spectrum(image_graph: Tensor, matrix: Tensor) -> Tensor:
    """gamma_1 >= gamma_2 >= ... of the patch graph A_I (x) B, from its factors alone (Lemmas 2.5 and 2.6)."""
    return torch.outer(spectrum(image_graph), spectrum(matrix)).flatten().sort(descending=True).values


def patch_bound(alpha: float, image_graph: Tensor, matrix: Tensor, k: int) -> float:
    """Theorem 2.4 with the constant of its proof: 2 alpha / (1 - gamma_{k+1}), for the patch graph A_I (x) B."""
    return bound(alpha, _after(kronecker_spectrum(image_graph, matrix), k))


def image_bound(epsilon: float, image_graph: Tensor, k: int) -> float:
    """Theorem 2.3 with the constant of its proof: 4 epsilon / (1 - lambda_{k+1}).

    ``epsilon`` is the chance that an augmentation changes an image's label, so a pair disagrees with at most twice it.
    """
    return bound(2 * epsilon, _after(spectrum(image_graph), k))


def circulant_spectrum(patches: int, radius: int) -> Tensor:
    """Eq. 25: the eigenvalues of ``Circulant(radius)`` by frequency j = 0, ..., m - 1, and so not sorted.

    Value j falls as the radius grows while 2 * radius * j < m, which is the monotonicity of Theorem 2.8.
    """
    if not 0 <= 2 * radius < patches:
        raise ValueError(f"Eq. 25 needs 0 <= 2 * radius < patches, not radius {radius} with {patches} patches.")
    frequencies, offsets = torch.arange(patches, dtype=torch.float64), torch.arange(1, radius + 1)
    return (1 + 2 * torch.cos(2 * math.pi * frequencies[:, None] * offsets / patches).sum(dim=1)) / (1 + 2 * radius)


def label_error(adjacency: Tensor, labels: Tensor) -> float:
    """alpha of an explicit graph: the share of its weight that joins nodes of different ``labels``."""
    return float((adjacency.double() * (labels[:, None] != labels)).sum() / adjacency.double().sum())


def spectral_embedding(adjacency: Tensor, k: int) -> Tensor:
    """(nodes, k): D^-1/2 times the top k eigenvectors, which span what the spectral loss learns (Appendix D)."""
    degrees = adjacency.double().sum(dim=1, keepdim=True)
    if not (torch.allclose(adjacency.double(), adjacency.double().T) and (degrees > 0).all() and 0 < k <= len(degrees)):
        raise ValueError("A spectral embedding needs a symmetric graph without isolated nodes, and 0 < k <= nodes.")
    return torch.linalg.eigh(normalized_adjacency(adjacency)).eigenvectors[:, -k:].flip(1) / degrees.sqrt()


def probe_error(adjacency: Tensor, labels: Tensor, k: int) -> float:
    """The error of a least-squares linear classifier on :func:`spectral_embedding`, with nodes weighted by degree.

    It is at most 2 alpha / (1 - gamma_{k+1}): the classifier's squared error is at most half of that, and a node that
    it gets wrong has a squared error of at least 1/2.
    """
    degrees, features = adjacency.double().sum(dim=1), spectral_embedding(adjacency, k)
    classes = labels.unique()
    # The features are orthonormal under the degrees, so least squares is a projection.
    scores = features @ (features.T @ (degrees[:, None] * (labels[:, None] == classes)))
    return float(degrees[classes[scores.argmax(dim=1)] != labels].sum() / degrees.sum())


def _check_square(matrix: Tensor, aligned: bool) -> None:
    if aligned and matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"An aligned matrix is square, not {tuple(matrix.shape)}. Pass aligned=False.")


def _after(values: Tensor, k: int) -> float:
    if not 0 <= k < len(values):
        raise ValueError(f"A graph of {len(values)} nodes has no eigenvalue number k + 1 = {k + 1}.")
    return float(values[k])
