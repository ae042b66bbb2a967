"""Filtering a wide set of pairs by appearance, which the paper's section 4 suggests."""

from typing import Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base.errors import UserError, check_choice, check_range
from dclfw.core import geometry
from dclfw.core.types import Patches
from dclfw.encoders.base import Encoder
from dclfw.strategies.base import PairStrategy
from dclfw.strategies.neighborhood import Neighborhood
from dclfw.strategies.top_k import TopK

_EXACT = "donot_use_mm_for_euclid_dist"  # the quicker form cannot tell close colors apart


class LookAlike(TopK):
    """Keep the k of each patch's candidates that look most like it: the reach of a wide window with fewer wrong pairs.

    Args:
        k: How many positives each patch keeps, its own region included.
        within: The strategy that gives the candidates. By default, a 7 x 7 window.
        by: What is compared: mean "color", the target side's backbone "features", or a frozen "reference" encoder's.
        warmup: The share of the run, from its start, in which the nearest candidates are kept instead. Features that
            are still being trained say little at first.
        reference: The frozen encoder, for ``by="reference"``.
    """

    def __init__(
        self,
        k: int = 16,
        within: PairStrategy | None = None,
        by: Literal["color", "features", "reference"] = "color",
        warmup: float = 0.0,
        reference: Encoder | None = None,
    ) -> None:
        super().__init__(k, within or Neighborhood(7), include_self=True)
        check_choice("LookAlike's by", by, ("color", "features", "reference"))
        check_range("LookAlike's warmup", warmup, 0, 1)
        if (by == "reference") != (reference is not None):
            raise UserError(
                "LookAlike's `by: reference` and its `reference` encoder go together. Give both, as in "
                "--model.strategy.by reference --model.strategy.reference '{name: resnet18, pretrained: true}'."
            )
        self.by = by
        self.warmup = warmup
        if warmup > 0:  # the nearest candidates are found by their boxes
            self.needs_coordinates = True
        self.reference = None if reference is None else reference.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.reference is not None:
            self.reference.eval()
        return self

    def likeness(self, anchor: Patches, target: Patches) -> Tensor:
        if anchor.progress >= self.warmup and self.by == "features":
            return super().likeness(anchor, target)
        first = self._descriptors(anchor)
        second = first if target is anchor else self._descriptors(target)
        return -torch.cdist(first, second, compute_mode=_EXACT)

    def _descriptors(self, patches: Patches) -> Tensor:
        """Return a vector for each patch (N, M, D), such that patches which look alike have close vectors."""
        if patches.progress < self.warmup:
            return geometry.centers(patches.boxes)
        if self.reference is None or patches.view is None:
            return patches.colors()
        maps = self.reference.feature_map(patches.view.uncolored_images())
        return F.normalize(geometry.box_means(maps, patches.view.locate(patches.boxes)), dim=-1)
