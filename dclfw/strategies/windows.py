"""The B of a square window, on a grid of any size."""

import functools

import torch
from torch import Tensor

from dclfw.core import geometry, sparse
from dclfw.strategies import size


def window_matrix(grid: tuple[int, int], radius: int, circular: bool, device: torch.device) -> Tensor:
    """Return :func:`geometry.window`, as a sparse matrix if the grid is large and the window a small part of it."""
    rows, cols = grid
    patches = rows * cols
    side = 2 * radius + 1
    reach = min(side, rows) * min(side, cols)
    if patches > sparse.LARGE and sparse.pays(reach, patches):
        return _sparse_window(grid, radius, circular, device)
    size.check_fits(f"A window of {reach} patches", (patches, patches), device)
    return geometry.window(grid, radius, circular, device)


@functools.lru_cache(maxsize=8)
@torch.inference_mode(False)  # training reuses what validation has built
def _sparse_window(grid: tuple[int, int], radius: int, circular: bool, device: torch.device) -> Tensor:
    def band(length: int) -> Tensor:
        rows, offsets = torch.cartesian_prod(torch.arange(length), torch.arange(-radius, radius + 1)).T
        cols = (rows + offsets) % length if circular else (rows + offsets).clamp(0, length - 1)
        return sparse.from_entries(rows, cols, torch.ones_like(rows), (length, length))

    return sparse.kron(band(grid[0]), band(grid[1])).bool().to(device)
