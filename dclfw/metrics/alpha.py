"""The label error of the positive pairs."""

from typing import Any

import torch
from torch import Tensor

from dclfw.core import geometry
from dclfw.core.types import Pairs
from dclfw.metrics.sums import Sums


class Alpha(Sums):
    """alpha: the B-weighted share of positive pairs whose labels differ, self-pairs included.

    A patch's label is the one that covers most of its box. Patches that are mostly ignored drop out. A patch of a
    partner image has the label of that image's mask.
    """

    higher_is_better = False

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(2, **kwargs)

    def update(self, pairs: Pairs, labels: Tensor | None) -> None:
        """Add ``pairs``, given the labels (N, H, W) of the whole source images. None adds nothing."""
        if labels is None:
            return
        pairs = pairs.unmixed()
        anchor = pairs.anchor.labels(labels)
        target = pairs.target.labels(labels)
        classes = torch.cat([anchor, target], dim=1).unique()
        classes = classes[classes != geometry.IGNORE]
        is_class = anchor[..., None] == classes
        # (N, M, classes): the weight of each labelled anchor's positives in each class.
        weights = pairs.spread((target[..., None] == classes).double()) * is_class.any(dim=-1, keepdim=True)
        self.add((weights * ~is_class).sum(), weights.sum())

    def compute(self) -> Tensor:
        wrong_weight, all_weight = self.sums
        return wrong_weight / all_weight
