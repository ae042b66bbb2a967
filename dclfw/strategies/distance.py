"""PixPro's rule (Xie et al., 2021)."""

import torch
from torch import Tensor

from dclfw.base.errors import check_range
from dclfw.core import geometry
from dclfw.core.types import Patches
from dclfw.strategies.base import PairStrategy


class Distance(PairStrategy):
    """Pair patches whose centers are close in the source image.

    Args:
        threshold: Centers must be nearer than this many diagonals of the larger of the two patches.
    """

    aligned = False

    def __init__(self, threshold: float = 0.7) -> None:
        super().__init__()
        check_range("Distance threshold", threshold, open_low=True)
        self.threshold = threshold

    def matrix(self, anchor: Patches, target: Patches) -> Tensor:
        first = anchor.boxes[:, :, None]
        second = target.boxes[:, None, :]
        distance = (geometry.centers(first) - geometry.centers(second)).norm(dim=-1)
        diagonal = torch.maximum(geometry.sizes(first).norm(dim=-1), geometry.sizes(second).norm(dim=-1))
        return distance < self.threshold * diagonal
