"""The strategy whose B is the identity matrix."""

from torch import Tensor

from dclfw.core.types import Patches
from dclfw.strategies.base import PairStrategy
from dclfw.strategies.windows import window_matrix


class Identity(PairStrategy):
    """Pair each patch with the same region in the other view."""

    def matrix(self, anchor: Patches, target: Patches) -> Tensor:
        return window_matrix((1, anchor.valid.shape[1]), radius=0, circular=False, device=anchor.valid.device)
