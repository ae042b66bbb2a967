"""How far a score, or the difference of two, could move on other images of the same kind.

The intervals are for 95%, by the jackknife and Student's t. They leave out what another training seed would change.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.metrics.scores.probe import mean_iou

Groups = Sequence[int] | np.ndarray | Tensor
"""A number for each image. Images with the same number are related, and count as one unit."""

FEWEST_UNITS = 5
"""It takes this many units to tell two models apart. Four all favor one of two equal models in one case of eight."""

# A few units can agree by chance. So the error also allows for one unit, not yet seen, that is this far from the rest.
_UNSEEN_DEVIATION = 0.1
# The 97.5% points of Student's t, by the degrees of freedom. One that is not listed takes the next smaller one's.
_STUDENT = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 8: 2.306, 9: 2.262, 10: 2.228}
_STUDENT |= {12: 2.179, 15: 2.131, 20: 2.086, 30: 2.042, 60: 2.0, 120: 1.98}


class Interval(NamedTuple):
    """The ends of an interval. Both are NaN if the value itself is undefined."""

    low: float
    high: float


def miou_interval(counts: Tensor, groups: Groups | None = None) -> Interval:
    """Return the interval of the mIoU of some images. For a single unit it is the whole range, from 0 to 1.

    Args:
        counts: (images, classes, 3), each image's ``class_counts``. For the mean mIoU of several fits, it is
            (images, fits, classes, 3).
        groups: Which images are related. By default, none are.
    """
    units = _units(counts, groups)
    return _jackknife(units, lambda sums: mean_iou(sums).reshape(len(sums), -1).mean(dim=1), lowest=0)


def difference_interval(first: Tensor, second: Tensor, groups: Groups | None = None) -> Interval:
    """Return the interval of the mIoU of ``first`` minus that of ``second``, for two models on the same images.

    The first model is better if ``low > 0``, and worse if ``high < 0``. With fewer than ``FEWEST_UNITS`` units the
    interval always holds 0. It is undefined if the two were not scored against the same labels.

    Args:
        first: (images, classes, 3), each image's ``class_counts`` under one model.
        second: The same under the other model. The numbers of classes may differ.
        groups: Which images are related. By default, none are.
    """
    classes = max(first.shape[1], second.shape[1])
    first, second = (F.pad(counts.cpu(), (0, 0, 0, classes - counts.shape[1])) for counts in (first, second))
    if not torch.equal(first[..., 2], second[..., 2]):
        return Interval(math.nan, math.nan)
    units = _units(torch.stack([first, second], dim=1), groups)
    interval = _jackknife(units, lambda sums: mean_iou(sums[:, 0]) - mean_iou(sums[:, 1]), lowest=-1)
    if 0 < len(units) < FEWEST_UNITS:
        return Interval(min(interval.low, 0.0), max(interval.high, 0.0))
    return interval


def standard_errors(count: int) -> float:
    """Return how many standard errors a 95% interval reaches to each side of the mean of two or more values."""
    return _STUDENT[max(freedom for freedom in _STUDENT if freedom < count)]


def _units(counts: Tensor, groups: Groups | None) -> Tensor:
    """Return the summed counts of each group that has a labelled pixel."""
    counts = counts.cpu().double()
    if groups is not None:
        numbers, places = torch.as_tensor(groups).cpu().unique(return_inverse=True)
        counts = counts.new_zeros(len(numbers), *counts.shape[1:]).index_add_(0, places, counts)
    return counts[counts.flatten(1).any(dim=1)]


def _jackknife(units: Tensor, score: Callable[[Tensor], Tensor], lowest: float) -> Interval:
    """Return the interval of a score that gives a value for each row of summed counts."""
    if len(units) == 0:
        return Interval(math.nan, math.nan)
    total = units.sum(dim=0, keepdim=True)
    return jackknife_interval(float(score(total)), score(total - units).tolist(), lowest)


def jackknife_interval(value: float, without_each: Sequence[float], lowest: float = 0) -> Interval:
    """Return the interval of a score from ``lowest`` to 1, given its ``value`` and its values without each unit."""
    count = len(without_each)
    if count < 2 or any(map(math.isnan, without_each)):
        return Interval(float(lowest), 1.0)
    variance = (count - 1) / count * sum((other - value) ** 2 for other in without_each)
    error = math.sqrt(variance + (_UNSEEN_DEVIATION / count) ** 2)
    reach = error * standard_errors(count)
    return Interval(max(value - reach, float(lowest)), min(value + reach, 1.0))
