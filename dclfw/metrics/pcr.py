"""The patch confusion rate (the paper's section 4)."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.metrics.pool import PatchPool

_TOO_CLOSE_FOR_FLOAT32 = 1e-5
_TIE = 1e-12
_BLOCK = 2**22  # similarities held at once


def patch_confusion_rate(images: Sequence[Tensor]) -> float:
    """The share of patches whose nearest other patch, by cosine, is in the same image. ``images`` holds (M, D) each.

    A patch with several equally near patches counts by the share of them that is in its image.
    """
    if len(images) < 2 or not all(features.isfinite().all() for features in images):
        return math.nan
    exact = F.normalize(torch.cat(list(images)).double(), dim=-1)
    patches, step = exact.float(), max(1, _BLOCK // len(exact))
    confused, start = 0.0, 0
    with torch.autocast(patches.device.type, enabled=False):
        for features in images:
            own = slice(start, start := start + len(features))
            for rows in torch.arange(own.start, own.stop, device=patches.device).split(step):
                cosines = _cosines(patches, rows)
                inside = cosines[:, own].amax(dim=1)
                cosines[:, own] = -math.inf
                lead = inside - cosines.amax(dim=1)
                confused += int((lead > _TOO_CLOSE_FOR_FLOAT32).sum())
                if len(close := rows[lead.abs() <= _TOO_CLOSE_FOR_FLOAT32]):
                    cosines = _cosines(exact, close)
                    nearest = cosines >= cosines.amax(dim=1, keepdim=True) - _TIE
                    confused += float((nearest[:, own].sum(dim=1).double() / nearest.sum(dim=1)).sum())
    return confused / len(patches)


def _cosines(patches: Tensor, rows: Tensor) -> Tensor:
    """Some patches against all, with each one's own column out of the running."""
    return (patches[rows] @ patches.T).scatter_(1, rows[:, None], -math.inf)


class PCR(PatchPool):
    """``pcr``, the share of patches whose nearest other patch is in the same image, and its ``pool_size``."""

    higher_is_better = False

    def compute(self) -> dict[str, Tensor]:
        pool = self.pool()
        values = {"pcr": patch_confusion_rate(pool), "pool_size": sum(len(features) for features in pool)}
        return {key: torch.tensor(value, dtype=torch.float64) for key, value in values.items()}
