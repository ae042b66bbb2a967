"""How far a candidate's score, or its lead over another, could move with other seeds and on other images."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.metrics.scores.intervals import Interval, difference_interval, miou_interval, standard_errors

_UNKNOWN = Interval(math.nan, math.nan)

Counts = list[list[list[int]]]
"""(images, classes, 3), as ``metrics.scores.intervals`` takes them, in plain numbers that a job's result can hold."""


class ByImage(NamedTuple):
    """What each scored image gave in one run, under one measure."""

    counts: Counts | None
    start_counts: Counts | None
    """The same before training."""
    groups: list[int] | None
    """A number for each image, which related images share."""


class Scores(NamedTuple):
    """One measure of a candidate, for each seed."""

    values: Sequence[float]
    by_image: Sequence[ByImage | None]

    def first(self, seeds: int) -> "Scores":
        """Return the scores of so many seeds."""
        return Scores(self.values[:seeds], self.by_image[:seeds])

    def counts(self) -> Tensor | None:
        """Return the counts (images, seeds, classes, 3), or None unless every seed has them for as many images."""
        runs = [torch.tensor(run.counts) for run in self.by_image if run is not None and run.counts]
        if len(runs) != len(self.values) or len({len(run) for run in runs}) != 1:
            return None
        classes = max(run.shape[1] for run in runs)
        return torch.stack([F.pad(run, (0, 0, 0, classes - run.shape[1])) for run in runs], dim=1)

    def groups(self) -> list[int] | None:
        """Return which of the images are related."""
        return next((run.groups for run in self.by_image if run is not None), None)


def score_interval(scores: Scores) -> Interval:
    """Return the 95% interval of a mean score. With one seed it allows only for the images."""
    counts = scores.counts()
    if counts is None:
        return _UNKNOWN
    over_images = miou_interval(counts, scores.groups())
    if len(scores.values) < 2:
        return over_images
    low, high = _with_seeds(over_images, scores.values)
    return Interval(max(low, 0.0), min(high, 1.0))


def lead_interval(first: Scores, second: Scores) -> Interval:
    """Return the 95% interval of one mean score less another, paired by seed and by image.

    It is NaN with fewer than two seeds, and unless both were scored against the same labels.
    """
    seeds = min(len(first.values), len(second.values))
    first, second = first.first(seeds), second.first(seeds)
    first_counts, second_counts = first.counts(), second.counts()
    if seeds < 2 or first_counts is None or second_counts is None:
        return _UNKNOWN
    over_images = difference_interval(first_counts.sum(dim=1), second_counts.sum(dim=1), first.groups())
    return _with_seeds(over_images, [one - other for one, other in zip(first.values, second.values, strict=True)])


def _with_seeds(over_images: Interval, values: Sequence[float]) -> Interval:
    """Widen an interval over images by the error of the mean of the seeds' ``values``. The two are independent."""
    if math.isnan(over_images.low):
        return _UNKNOWN
    seeds = len(values)
    over_seeds = standard_errors(seeds) * statistics.stdev(values) / seeds**0.5
    mean = statistics.fmean(values)
    below = math.hypot(max(mean - over_images.low, 0), over_seeds)
    above = math.hypot(max(over_images.high - mean, 0), over_seeds)
    return Interval(min(mean - below, over_images.low), max(mean + above, over_images.high))
