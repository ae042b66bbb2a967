"""The spectral graph theory behind the diagnostics, in float64."""

import math

import torch
from torch import Tensor

GAP_TOLERANCE = 1e-9
"""A spectral gap 1 - mu below this counts as 0."""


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
    if aligned:
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"An aligned matrix is square, not {tuple(matrix.shape)}. Pass aligned=False.")
        matrix = (matrix + matrix.T) / 2
    normalized = normalized_adjacency(matrix[matrix.sum(dim=1) > 0][:, matrix.sum(dim=0) > 0])
    values = torch.linalg.eigvalsh(normalized).flip(0) if aligned else torch.linalg.svdvals(normalized)
    return torch.nn.functional.pad(values.clamp(-1, 1), (0, length - len(values)))


def bound(alpha: float, mu: float) -> float:
    """2 alpha / (1 - mu). It is NaN for 0 / 0 and infinite for any other division by 0."""
    if math.isnan(alpha) or math.isnan(mu):
        return math.nan
    if 1 - mu < GAP_TOLERANCE:
        return math.inf if alpha > 0 else math.nan
    return 2 * alpha / (1 - mu)
