"""DenseCL's rule (Wang et al., 2021)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.strategies.base import PairStrategy
from dclfw.types import Patches


class Nearest(PairStrategy):
    """Pair each patch with the one in the other view whose backbone feature is most like its own."""

    aligned = False

    def matrix(self, anchor: Patches, target: Patches) -> Tensor:
        cosines = F.normalize(anchor.features, dim=-1) @ F.normalize(target.features, dim=-1).mT
        best = cosines.masked_fill(~target.valid[:, None], -torch.inf).argmax(dim=-1, keepdim=True)
        return best == torch.arange(cosines.shape[-1], device=best.device)
