"""Windows on a grid of any size."""

import functools

import torch
from torch import Tensor

from dclfw.core import geometry, sparse
from dclfw.strategies import size


def window_matrix(grid: tuple[int, int], radius: int, circular: bool, device: torch.device) -> Tensor:
    """:func:`geometry.window`, which is sparse where the grid is large and the window a small part of it."""
    patches, reach = grid[0] * grid[1], min(2 * radius + 1, grid[0]) * min(2 * radius + 1, grid[1])
    if patches <= sparse.LARGE or not sparse.pays(reach, patches):
        size.check_fits(f"A window of {reach} patches", (patches, patches), device)
        return geometry.window(grid, radius, circular, device)
    return _sparse_window(grid, radius, circular, device)


@functools.lru_cache(maxsize=8)
@torch.inference_mode(False)  # training reuses what validation has built
def _sparse_window(grid: tuple[int, int], radius: int, circular: bool, device: torch.device) -> Tensor:
    def band(length: int) -> Tensor:
        rows, offsets = torch.cartesian_prod(torch.arange(length), torch.arange(-radius, radius + 1)).T
        cols = (rows + offsets) % length if circular else (rows + offsets).clamp(0, length - 1)
        return sparse.from_entries(rows, cols, torch.ones_like(rows), (length, length))

    return sparse.kron(band(grid[0]), band(grid[1])).bool().to(device)
