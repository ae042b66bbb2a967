"""What the features vary with."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.metrics.pool import PatchPool

_KEYS = ("spread", "position_share", "image_share", "collapsed_pcr")
_LEAST_SPREAD = 1e-12


class Variation(PatchPool):
    """How the pool's unit-length features vary.

    ``spread`` is their variance: 0 if they all point one way, and at most 1. ``position_share`` and ``image_share``
    are the parts of it that a patch's place in the grid explains, and that its image does. ``collapsed_pcr`` is
    the PCR that constant features would have in this pool.
    """

    def compute(self) -> dict[str, Tensor]:
        pool = self.pool()
        values = dict.fromkeys(_KEYS, torch.tensor(math.nan, dtype=torch.float64))
        if len(pool) < 2 or len({features.shape for features in pool}) > 1:
            return values
        unit = F.normalize(torch.stack(pool).double(), dim=-1)
        images, patches, _ = unit.shape
        centered = unit - unit.mean(dim=(0, 1))
        spread = _mean_squared_norm(centered)
        values["spread"] = spread
        values["collapsed_pcr"] = unit.new_tensor((patches - 1) / (images * patches - 1))
        if spread > _LEAST_SPREAD and patches > 1:
            values["position_share"] = _mean_squared_norm(centered.mean(dim=0)) / spread
            values["image_share"] = _mean_squared_norm(centered.mean(dim=1)) / spread
        return values


def _mean_squared_norm(vectors: Tensor) -> Tensor:
    return vectors.square().sum(dim=-1).mean()
