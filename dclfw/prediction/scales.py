"""Deciding at which scale images are predicted, from what a gauge has found in them and from their sizes.

Images keep scale 1 unless several signs agree on another: the gauge's reading, the images' distance from the labelled
ones, their grain and their size. No sign suffices alone, as each also changes with what an image shows. One image is
weak evidence, so images of one size are judged together. Scales are in octaves, as in ``gauge``.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch

from dclfw.prediction.gauge import FARTHEST, Gauge, Sighting
from dclfw.prediction.tilings import Size, typical_size

LARGEST_SCALE = 16

LEAST_OCTAVES = 0.45
"""Sizes and scales that differ by less than this, which is a factor of 1.37, count as the same."""

_OTHER_SCALES = (1 / 8, 1 / 6, 1 / 4, 1 / 3, 1 / 2, 2 / 3, 1.5, 2, 3, 4, 6, 8)
_SHAPE_TOLERANCE = 0.03

# The reading's error. On CamVid and Dubai, a whole set is off by up to 0.25 with 12 labelled images, and by 0.9 with 3.
_LEAST_ERROR = 0.12
_FEW_IMAGES_ERROR = 2.0  # divided by the number of labelled images
_SURE_ERRORS = 2
_CONTRADICTING_ERRORS = 3
_FAR_OCTAVES = 1.3  # from this factor of 2.5 on, a wrong scale costs so much that the reading alone raises a doubt

# By what factor a scale brings images nearer to the labelled ones. A wrong one gave up to 1.4 in folders, and up
# to 2.8 in single images of bare ground, with an untrained model.
_PLAINLY_NEARER = 3
_MUCH_NEARER = 2
_CLEARLY_NEARER = 1.5
_NOT_FARTHER = 1 / 1.15

_OTHER_GRAIN = 1.2  # grains differ by 0.4 within a set, by 0.8 between cameras, and by 1.6 or more after enlarging
_CROPPED_GRAIN = 1.4  # times as far from the labelled images' grain when halved as from their own


class Seen(NamedTuple):
    """One image to decide on."""

    sighting: Sighting
    by_size: float
    """The scale that would give it the labelled images' number of pixels, or 0 if it has about as many."""
    has_their_shape: bool


class Verdict(NamedTuple):
    """The scale that is chosen for an image."""

    octaves: float
    is_decided: bool
    """False if the image keeps scale 1 although there are signs of the scale of its size."""
    is_contradicted: bool
    """Whether the gauge reads quite another scale, in images that have no other sign of it."""


def size_hint(size: Size, labelled: Sequence[Size]) -> tuple[float, bool]:
    """Return the ``by_size`` and ``has_their_shape`` of an image, given the sizes of the labelled ones."""
    alike = [own for own in labelled if abs(_shape(own) / _shape(size) - 1) < _SHAPE_TOLERANCE]
    if any(abs(octaves_between(size, own)) < LEAST_OCTAVES for own in labelled):
        return 0.0, False
    octaves = octaves_between(size, typical_size(alike or labelled))
    return (octaves, bool(alike)) if abs(octaves) <= math.log2(LARGEST_SCALE) else (0.0, False)


def octaves_between(size: Size, wanted: Size) -> float:
    """Return the scale that gives an image of one size the number of pixels of another."""
    return math.log2(math.prod(wanted) / math.prod(size)) / 2


def decide(gauge: Gauge, images: Sequence[Seen]) -> list[Verdict]:
    """Return the scale of each image: that of all of its size and grain, unless it plainly has another."""
    groups = defaultdict(list)
    for place, image in enumerate(images):
        groups[round(2 * image.by_size), image.has_their_shape, _Signs(gauge, [image]).has_other_grain].append(place)
    verdicts = {}
    for places in groups.values():
        together = _Signs(gauge, [images[place] for place in places])
        for place in places:
            image = images[place]
            common, own = together.verdict(image), _Signs(gauge, [image]).verdict(image)
            distance_at = image.sighting.distance_at
            is_plain = distance_at(common.octaves) > _MUCH_NEARER * distance_at(own.octaves)
            verdicts[place] = own if is_plain else common
    return [verdicts[place] for place in range(len(images))]


class _Signs:
    """What some images of one size show of their common scale."""

    def __init__(self, gauge: Gauge, images: Sequence[Seen]) -> None:
        self._gauge = gauge
        self._images = images
        self._reading = statistics.median(image.sighting.octaves for image in images)
        self._by_size = statistics.median(image.by_size for image in images)
        self._has_their_shape = images[0].has_their_shape

        self._scatter = math.hypot(gauge.spread / math.sqrt(len(images)), _LEAST_ERROR)
        # Images like the labelled ones read truer.
        novelty = min(1, *map(self._distance, (0, self._by_size, self._reading)))
        self._error = math.hypot(self._scatter, novelty * _FEW_IMAGES_ERROR / len(gauge.grains))

        grain = torch.tensor([image.sighting.grain for image in images]).mean(dim=0)
        theirs, theirs_halved = gauge.grains.mean(dim=0)
        self.has_other_grain = min(math.dist(grain, labelled) for labelled, _ in gauge.grains) > _OTHER_GRAIN
        self._seem_cropped = math.dist(grain, theirs_halved) > _CROPPED_GRAIN * math.dist(grain, theirs)

        self._are_resized = self._judge_size()
        self._other_scale = self._judge_reading()

    def verdict(self, image: Seen) -> Verdict:
        """Return the scale of one of the images."""
        if self._other_scale is not None:
            return Verdict(self._other_scale, is_decided=True, is_contradicted=False)
        octaves = image.by_size if self._are_resized else 0.0
        is_contradicted = abs(self._reading - octaves) > max(LEAST_OCTAVES, _CONTRADICTING_ERRORS * self._error)
        return Verdict(octaves, self._are_resized is not None, is_contradicted)

    def _judge_size(self) -> bool | None:
        """Tell whether the images show scenes like the labelled ones with another number of pixels, or None if open."""
        if not self._by_size:
            return False
        gain = self._gain(self._by_size)
        reads_so = self._reading / self._by_size >= 0.5 and abs(self._reading) >= LEAST_OCTAVES
        if (gain >= _MUCH_NEARER and reads_so) or (gain >= _PLAINLY_NEARER and self._has_their_shape):
            return True
        is_sure = reads_so and abs(self._reading) >= _SURE_ERRORS * self._scatter
        judge = self._judge_smaller if self._by_size > 0 else self._judge_larger
        return judge(gain, reads_so, is_sure)

    def _judge_smaller(self, gain: float, reads_so: bool, is_sure: bool) -> bool | None:
        """Tell small copies from crops."""
        if not self._has_their_shape or not reads_so or self._seem_cropped:
            return False
        if is_sure and gain >= 1:
            return True
        is_open = gain >= 1 or (is_sure and (gain >= _NOT_FARTHER or self._by_size >= _FAR_OCTAVES))
        return None if is_open else False

    def _judge_larger(self, gain: float, reads_so: bool, is_sure: bool) -> bool | None:
        """Tell large copies from mosaics and wider views. Enlarging changes the grain more than a better camera."""
        if self.has_other_grain and self._has_their_shape:
            return True if reads_so or gain >= 1 else None
        if (self.has_other_grain and reads_so and gain >= 1) or (is_sure and gain >= _CLEARLY_NEARER):
            return True
        if gain >= 1 and (is_sure or (reads_so and self._has_their_shape)):
            return None
        return None if is_sure and self._has_their_shape and -self._by_size >= _FAR_OCTAVES else False

    def _judge_reading(self) -> float | None:
        """Return the scale that the gauge reads, if the size does not suggest it and other signs bear it out."""
        gap = min(abs(self._reading), abs(self._reading - self._by_size))
        if gap < LEAST_OCTAVES or abs(self._reading) >= FARTHEST:
            return None
        limit = self._gauge.limit
        otherwise = self._distance(self._by_size if self._are_resized else 0)
        nearest = min(math.floor(2 * self._reading) / 2, math.ceil(2 * self._reading) / 2, key=self._distance)
        if abs(nearest) >= LEAST_OCTAVES and _PLAINLY_NEARER * self._distance(nearest) <= otherwise:
            return _rounded(nearest)
        # Images of something else read as any scale, so they must also look familiar at it.
        distance = self._distance(self._reading)
        if distance > limit or self._are_resized:
            return None
        is_sure = gap >= _SURE_ERRORS * self._error
        seem_enlarged = self._reading < 0 and self.has_other_grain and self._gain(self._reading) >= _NOT_FARTHER
        least_gain = _CLEARLY_NEARER if is_sure else _MUCH_NEARER
        becomes_familiar = otherwise > max(limit, least_gain * distance)
        return _rounded(self._reading) if becomes_familiar or (is_sure and seem_enlarged) else None

    def _gain(self, octaves: float) -> float:
        """Return by what factor the images are nearer to the labelled ones at a scale than at scale 1."""
        return self._distance(0) / self._distance(octaves)

    def _distance(self, octaves: float) -> float:
        return max(1e-6, statistics.median(image.sighting.distance_at(octaves) for image in self._images))


def _rounded(octaves: float) -> float:
    return min(map(math.log2, _OTHER_SCALES), key=lambda plain: abs(plain - octaves))


def _shape(size: Size) -> float:
    return max(size) / min(size)
