"""Pairs between different images, as in STEGO (Hamilton et al., 2022) and DIP (Sirko-Galouchenko et al., 2025)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base.errors import UserError, check_range
from dclfw.core import sparse
from dclfw.core.types import Patches
from dclfw.strategies.base import PairStrategy


class Across(PairStrategy):
    """Pair each patch with the k patches of other images that are most like it, by the cosine of their features.

    It needs features that already mean something: a frozen model's, a frozen teacher's or a pretrained start's.

    Args:
        k: How many positives each patch gets, as far as the pool has so many in other images.
    """

    scope = "set"

    def __init__(self, k: int = 40) -> None:
        super().__init__()
        check_range("Across's k", k, 1)
        self.k = k

    def check_pool(self, patches: int) -> None:
        if self.k >= patches:
            raise UserError(
                f"Across({self.k}) has nothing to choose from in a pool of {patches} patches. Give a k of at most "
                f"{patches - 1}, or a larger pool."
            )

    def matrix(self, anchor: Patches, target: Patches) -> Tensor:
        assert anchor.images is not None
        assert target.images is not None
        cosines = F.normalize(anchor.features[0], dim=-1) @ F.normalize(target.features[0], dim=-1).T
        cosines.masked_fill_(anchor.images[0, :, None] == target.images, -torch.inf)
        best = cosines.topk(min(self.k, cosines.shape[1]), sorted=False)
        row, place = (best.values > -torch.inf).nonzero().unbind(dim=1)
        return sparse.from_entries(row, best.indices[row, place], cosines.new_ones(len(row)), cosines.shape)
