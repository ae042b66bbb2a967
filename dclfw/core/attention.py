"""A vision transformer's attention, and its weights between any boxes."""

from typing import NamedTuple

import torch
from torch import Tensor

from dclfw.core import geometry


class Attention(NamedTuple):
    """The weights of one block on a view. What goes to the class token and to registers is left out."""

    among_cells: Tensor
    """(N, heads, cells, cells). Row i is what cell i of the grid attends to."""
    of_class_token: Tensor | None
    """(N, heads, cells), if the network has a class token."""
    grid: tuple[int, int]

    def between(self, boxes: Tensor) -> Tensor:
        """Return (N, heads, M, M): how much an average cell under one box (N, M, 4) attends to all under another."""
        covered = self._covered(boxes)[:, None]
        averaging = covered / covered.sum(dim=-1, keepdim=True).clamp(min=torch.finfo(covered.dtype).tiny)
        return averaging @ self.among_cells @ covered.mT

    def from_class_token(self, boxes: Tensor) -> Tensor:
        """Return (N, heads, M): how much the class token attends to the cells under each box."""
        assert self.of_class_token is not None
        return self.of_class_token @ self._covered(boxes).mT

    def _covered(self, boxes: Tensor) -> Tensor:
        """Return the share (N, M, cells) of each cell that each box covers. The boxes are in shares of the view."""
        x0, y0, x1, y1 = geometry.ordered(boxes)[..., None].unbind(dim=2)
        shares = []
        for start, end, count in ((y0, y1, self.grid[0]), (x0, x1, self.grid[1])):
            edges = torch.arange(count, device=boxes.device)
            shares.append((count * end - edges).clamp(0, 1) - (count * start - edges).clamp(0, 1))
        down, across = shares
        return (down[..., None] * across[..., None, :]).flatten(2).to(self.among_cells.dtype)
