"""The most alike of another strategy's pairs (SelfPatch; Yun et al., 2022)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base.errors import check_range
from dclfw.core.types import Patches
from dclfw.strategies.base import PairStrategy
from dclfw.strategies.neighborhood import Neighborhood


class TopK(PairStrategy):
    """Keep each patch's k candidates that are most like it, by the cosine of backbone features.

    If the candidates are aligned, both ends of a pair are looked up on the target side, which is the teacher's.

    Args:
        k: How many positives each patch keeps.
        within: The strategy that gives the candidates. By default, a 3 x 3 window.
        include_self: Whether a patch's own region is a candidate too, if the candidates are aligned.
    """

    def __init__(self, k: int = 4, within: PairStrategy | None = None, include_self: bool = False) -> None:
        super().__init__()
        check_range("TopK's k", k, 1)
        self.k = k
        self.within = within or Neighborhood(3)
        self.include_self = include_self
        self.aligned = self.within.aligned
        self.needs_coordinates = self.within.needs_coordinates

    def matrix(self, anchor: Patches, target: Patches) -> Tensor:
        candidates = self.within(anchor, target).weights()
        if self.aligned and not self.include_self:
            candidates.diagonal(dim1=1, dim2=2).zero_()
        compared = target if self.aligned else anchor
        likeness = self.likeness(compared, target).masked_fill(candidates == 0, -torch.inf)
        best = likeness.topk(min(self.k, likeness.shape[-1])).indices
        return candidates * torch.zeros_like(candidates).scatter_(-1, best, 1)

    def likeness(self, anchor: Patches, target: Patches) -> Tensor:
        """Return (N, M, M'), larger for patches that are more alike."""
        return F.normalize(anchor.features, dim=-1) @ F.normalize(target.features, dim=-1).mT
