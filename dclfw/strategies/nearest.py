"""DenseCL's rule (Wang et al., 2021), and VICRegL's (Bardes et al., 2022)."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base.errors import check_choice, check_range
from dclfw.core import geometry
from dclfw.core.types import Patches
from dclfw.strategies.base import PairStrategy


class Nearest(PairStrategy):
    """Pair each patch with the one in the other view whose backbone feature is most like its own.

    Args:
        mutual: Whether a pair counts only if each of its patches is the other's nearest.
        by: What is compared: "features" by their cosine, or the patches' "position" in the source image.
        keep: If given, only this many of an image's patches keep their pair: those whose match is nearest.
    """

    aligned = False

    def __init__(
        self, mutual: bool = False, by: Literal["features", "position"] = "features", keep: int | None = None
    ) -> None:
        super().__init__()
        check_choice("Nearest's by", by, ("features", "position"))
        if keep is not None:
            check_range("Nearest's keep", keep, 1)
        self.mutual = mutual
        self.by = by
        self.keep = keep
        self.needs_coordinates = by == "position"

    def matrix(self, anchor: Patches, target: Patches) -> Tensor:
        likeness = self._likeness(anchor, target).masked_fill(~target.valid[:, None], -torch.inf)
        anchors = torch.arange(likeness.shape[1], device=likeness.device)[:, None]
        targets = torch.arange(likeness.shape[2], device=likeness.device)
        pairs = likeness.argmax(dim=2, keepdim=True) == targets
        if self.mutual or self.keep is not None:  # both compare anchors with each other
            likeness = likeness.masked_fill(~anchor.valid[..., None], -torch.inf)
        if self.mutual:
            pairs &= likeness.argmax(dim=1, keepdim=True) == anchors
        if self.keep is not None:
            likeness_of_match = likeness.masked_fill(~pairs, -torch.inf).amax(dim=2)
            kept = likeness_of_match.topk(min(self.keep, len(anchors))).indices
            pairs &= (kept[:, None] == anchors).any(dim=2, keepdim=True)
        return pairs

    def _likeness(self, anchor: Patches, target: Patches) -> Tensor:
        """Return (N, M, M'), larger for patches that are nearer to each other."""
        if self.by == "position":
            offsets = geometry.centers(anchor.boxes)[:, :, None] - geometry.centers(target.boxes)[:, None]
            return -offsets.norm(dim=-1)
        return F.normalize(anchor.features, dim=-1) @ F.normalize(target.features, dim=-1).mT
