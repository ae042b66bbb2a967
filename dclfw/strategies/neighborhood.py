"""The paper's l x l window."""

from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.core.types import Patches
from dclfw.strategies.base import PairStrategy, grid_of
from dclfw.strategies.windows import window_matrix


class Neighborhood(PairStrategy):
    """Pair each patch with those in a square window around it.

    Args:
        size: The window's side, an odd number of patches.
        circular: Whether the window wraps around the borders.
    """

    checks_size = True

    def __init__(self, size: int = 3, circular: bool = False) -> None:
        super().__init__()
        if size < 1 or size % 2 != 1:
            raise UserError(f"Neighborhood size must be odd and positive (1, 3, 5, ...), not {size}.")
        self.size = size
        self.circular = circular

    def matrix(self, anchor: Patches, target: Patches) -> Tensor:
        return window_matrix(grid_of(self, anchor), self.size // 2, self.circular, anchor.valid.device)
