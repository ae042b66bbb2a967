"""The strategy whose B is all ones."""

from torch import Tensor

from dclfw.core.types import Patches
from dclfw.strategies.base import PairStrategy


class AllPairs(PairStrategy):
    """Pair every patch with every patch of the same image."""

    leaves_negatives = False

    def matrix(self, anchor: Patches, target: Patches) -> Tensor:
        return anchor.valid.new_ones(anchor.valid.shape[1], target.valid.shape[1])
