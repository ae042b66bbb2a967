"""Cutting the targets of views out of a frozen teacher's maps of the whole images, and whitening them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dclfw.core import geometry
from dclfw.core.attention import Attention
from dclfw.core.types import Encoding, View
from dclfw.encoders.encodings import Encodings

_LEAST_VARIANCE = 1e-3


def whitening_matrix(covariance: Tensor, power: float) -> Tensor:
    """Return the symmetric matrix that raises each variance to ``1 - power``, and keeps their sum."""
    variances, axes = torch.linalg.eigh(covariance)
    variances = variances.clamp_min(torch.finfo(torch.float32).tiny)
    # A final LayerNorm leaves one direction without variance, whose rounding errors must stay small.
    scales = (variances + _LEAST_VARIANCE * variances.mean()) ** (-power / 2)
    scales *= (variances.sum() / (variances * scales**2).sum()).sqrt()
    return (axes * scales @ axes.T).float()


class Cutter(NamedTuple):
    """Stands in for an encoder. It cuts each view's maps out of those of the whole images, on the student's grids."""

    whole: Tensor
    """(N, D, H, W), the teacher's maps of the whole images."""
    mean: Tensor
    """(D,), which is subtracted from every cell."""
    whitening: Tensor | None
    """(D, D), which then multiplies every cell."""
    student: Encodings
    attention: Callable[[View], Attention]
    """Runs the teacher on a view, as its maps hold no attention."""
    level: int = -1
    """The level that a term reads."""
    least_side: int = 0
    """The least side of that level's grid."""

    def encode(self, views: Sequence[View], index: int) -> Encoding:
        """Return the targets of one view, with a map for each of the student's levels."""
        student_maps = self.student[index].maps
        rows, cols = student_maps[self.level].shape[2:]
        grid = max(self.least_side, rows), max(self.least_side, cols)
        cells = geometry.resample(self.whole, views[index].boxes, grid).movedim(1, -1).sub_(self.mean)
        if self.whitening is not None:
            cells = cells @ self.whitening.T
        pooled = cells.mean(dim=(1, 2))
        maps = [pooled[..., None, None]] * len(student_maps)  # the term reads no other level, so one cell will do
        maps[self.level] = cells.movedim(-1, 1)
        return Encoding(views[index], tuple(maps), pooled)
