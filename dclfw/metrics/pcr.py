"""The patch confusion rate (the paper's section 4)."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.metrics.pool import PatchPool

_TIE = 1e-6  # cosines this close differ by float32's rounding alone
_BLOCK = 2**22  # similarities held at once


def patch_confusion_rate(images: Sequence[Tensor]) -> float:
    """The share of patches whose nearest other patch, by cosine, is in the same image. ``images`` holds (M, D) each.

    A patch with several equally near patches counts by the share of them that is in its image.
    """
    if len(images) < 2 or not all(features.isfinite().all() for features in images):
        return math.nan
    patches = F.normalize(torch.cat(list(images)).float(), dim=-1)
    step = max(1, _BLOCK // len(patches))
    confused, start = 0.0, 0
    with torch.autocast(patches.device.type, enabled=False):
        for features in images:
            end = start + len(features)
            for first in range(start, end, step):
                cosines = patches[first : min(first + step, end)] @ patches.T
                cosines.diagonal(first).fill_(-math.inf)
                confused += _confused(cosines, start, end)
            start = end
    return confused / len(patches)


def _confused(cosines: Tensor, start: int, end: int) -> float:
    """How many rows have their maximum in the columns from ``start`` to ``end``."""
    near = cosines.amax(dim=1, keepdim=True) - _TIE
    inside = (cosines[:, start:end] >= near).sum(dim=1)
    rows = inside > 0
    return float((inside[rows].double() / (cosines[rows] >= near[rows]).sum(dim=1)).sum())


class PCR(PatchPool):
    """``pcr``, the share of patches whose nearest other patch is in the same image, and the ``pool_size`` it is for."""

    higher_is_better = False

    def compute(self) -> dict[str, Tensor]:
        pool = self.pool()
        values = {"pcr": patch_confusion_rate(pool), "pool_size": sum(len(features) for features in pool)}
        return {key: torch.tensor(value, dtype=torch.float64) for key, value in values.items()}
