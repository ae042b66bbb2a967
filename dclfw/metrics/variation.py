"""What the features vary with."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.metrics.pool import PatchPool


class Variation(PatchPool):
    """How the pool's unit-length features vary.

    ``spread`` is their variance: 0 if they all point one way, and at most 1. ``position_share`` and ``image_share``
    are the parts of it that a patch's place in the grid explains, and that its image does. ``collapsed_pcr`` is
    the PCR that constant features would have in this pool.
    """

    def compute(self) -> dict[str, Tensor]:
        pool = self.pool()
        values = dict.fromkeys(
            ("spread", "position_share", "image_share", "collapsed_pcr"), torch.tensor(math.nan, dtype=torch.float64)
        )
        if len(pool) > 1 and len({features.shape for features in pool}) == 1:
            unit = F.normalize(torch.stack(pool).double(), dim=-1)
            values["collapsed_pcr"] = unit.new_tensor((unit.shape[1] - 1) / (unit[..., 0].numel() - 1))
            centered = unit - unit.mean(dim=(0, 1))
            values["spread"] = spread = centered.square().sum(dim=-1).mean()
            if spread > 1e-12 and unit.shape[1] > 1:
                values["position_share"] = centered.mean(dim=0).square().sum(dim=-1).mean() / spread
                values["image_share"] = centered.mean(dim=1).square().sum(dim=-1).mean() / spread
        return values
