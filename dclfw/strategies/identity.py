"""B = I."""

import torch
from torch import Tensor

from dclfw.strategies.base import PairStrategy
from dclfw.types import Patches


class Identity(PairStrategy):
    """Pair each patch with the same region in the other view."""

    def matrix(self, anchor: Patches, target: Patches) -> Tensor:
        return torch.eye(anchor.valid.shape[1], dtype=torch.bool, device=anchor.valid.device)
