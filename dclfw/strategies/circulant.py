"""The circulant matrix of the paper's Assumption 2.7."""

from torch import Tensor

from dclfw.base.errors import check_range
from dclfw.core.types import Patches
from dclfw.strategies.base import PairStrategy, grid_of
from dclfw.strategies.windows import window_matrix


class Circulant(PairStrategy):
    """Put the patches on a ring in index order, and pair each with its nearest on both sides.

    Args:
        radius: How many neighbors on each side.
    """

    checks_size = True

    def __init__(self, radius: int = 1) -> None:
        super().__init__()
        check_range("Circulant radius", radius)
        self.radius = radius

    def matrix(self, anchor: Patches, target: Patches) -> Tensor:
        rows, cols = grid_of(self, anchor)
        return window_matrix((1, rows * cols), self.radius, circular=True, device=anchor.valid.device)
