"""How many pairs there are."""

from typing import Any

import torch
from torch import Tensor

from dclfw.core.types import Pairs
from dclfw.metrics.sums import Sums


class PairCounts(Sums):
    """``per_patch``, the positives of an anchor patch, and ``empty_share``, the share of images without a pair.

    Weights w count as (sum of w)^2 / (sum of w^2) positives, which is their number if they are all equal.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(4, **kwargs)

    def update(self, pairs: Pairs) -> None:
        pairs = pairs.unmixed()
        weights = pairs.matrix.double()
        totals, squares = (pairs._replace(matrix=own).degrees(torch.float64) for own in (weights, weights * weights))
        per_image = pairs.by_image(torch.where(squares > 0, totals**2 / squares, 0)).sum(dim=1)
        self.add(per_image.sum(), pairs.anchor.valid.sum(), (per_image == 0).sum(), len(per_image))

    def compute(self) -> dict[str, Tensor]:
        positives, anchors, empty_images, images = self.sums
        return {"per_patch": positives / anchors, "empty_share": empty_images / images}
