"""From scores on a grid to each pixel's class and confidence, in strips, as a large image's would not fit in memory."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

CERTAIN = 255
"""The confidence of a probability of 1. A confidence of 0 is left for pixels without data."""

_STRIP_VALUES = 2**23


class Prediction(NamedTuple):
    """What a head makes of one image."""

    labels: Tensor
    """(H, W), each pixel's class."""
    confidence: Tensor
    """(H, W), uint8: the probability of that class, from 1 to ``CERTAIN``."""


def decided(probabilities_of: Callable[[Tensor], Tensor], classes: Tensor, height: int, width: int) -> Prediction:
    """Return the likeliest class of each pixel, given a function from some rows to their probabilities (K, rows, W)."""
    labels = torch.empty(height, width, dtype=torch.int32)
    confidence = torch.empty(height, width, dtype=torch.uint8)
    rows_per_strip = max(1, _STRIP_VALUES // (width * len(classes)))
    for rows in torch.arange(height).split(rows_per_strip):
        best = probabilities_of(rows).max(dim=0)
        labels[rows] = classes[best.indices].int()
        confidence[rows] = (CERTAIN * best.values).round().clamp(1, CERTAIN).byte()
    return Prediction(labels, confidence)


def places_of(rows: Tensor, height: int, coarse_height: int) -> Tensor:
    """Return where some of ``height`` rows lie among the rows of a coarser map, as bilinear upsampling has it."""
    return ((rows + 0.5) * coarse_height / height - 0.5).clamp(0, coarse_height - 1)


def rows_at(maps: Tensor, places: Tensor, width: int) -> Tensor:
    """Return the rows of maps (K, h, w) at these places, each enlarged to ``width``."""
    above = maps[:, places.floor().long()]
    below = maps[:, places.ceil().long()]
    return F.interpolate(above.lerp(below, places.frac()[:, None]), width, mode="linear")
