"""Deciding at which scale images are predicted, from what a gauge has found in them and from their sizes.

Images keep scale 1 unless several signs agree on another: the gauge's reading, the images' distance from the labelled
ones, their grain and their size. The first two change with what an image shows as much as with its scale, so an image
of the labelled ones' size and grain needs far more of them than any real scene has given. One image is weak evidence,
so images of one size are judged together, and the more of them are tested, the more it takes to single one out.
Scales are in octaves, as in ``gauge``.
"""

import math
import statistics
from collections import Counter, defaultdict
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

# By what factor a scale brings images nearer to the labelled ones. In 6,500 trials with training images of CamVid,
# Dubai and COCO, a wrong one reached 3 in one of sixty, and 8 in one of a thousand. Regular textures give 12 to 100.
_UNMISTAKABLY_NEARER = 10
_PLAINLY_NEARER = 3
_MUCH_NEARER = 2
_CLEARLY_NEARER = 1.5
_NOT_FARTHER = 1 / 1.15
_NEARER_BY_CHANCE = 1 / 3  # so the largest factor among n images grows as n to this power
_FAMILIAR = 0.5  # below this distance, to be nearer still is no evidence

_OTHER_GRAIN = 1.2  # grains differ by 0.4 within a set, by 0.8 between cameras, and by 1.6 or more after enlarging
_GRAIN_BY_CHANCE = 0.2  # the largest difference among n images grows by this times log n
_CLOSER_GRAIN = 1.4  # times as near to the labelled images' own grain as to that when halved, or the reverse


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
    """Whether there is a sign of another scale, which is too little to take that one."""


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
    sizes = [(round(2 * image.by_size), image.has_their_shape) for image in images]
    counts = Counter(sizes)
    groups = defaultdict(list)
    for place, image in enumerate(images):
        groups[sizes[place], _Signs(gauge, [image]).has_other_grain].append(place)
    verdicts = {}
    for (size, _), places in groups.items():
        together = _Signs(gauge, [images[place] for place in places], counts[size] / len(places))
        for place in places:
            image = images[place]
            alone = _Signs(gauge, [image], counts[size])
            common, own = together.verdict(image), alone.verdict(image)
            verdicts[place] = own if alone.is_nearer(own.octaves, common.octaves, _MUCH_NEARER) else common
    return [verdicts[place] for place in range(len(images))]


class _Signs:
    """What some images of one size show of their common scale.

    Args:
        gauge: What they are compared with.
        images: The images.
        chances: Among how many such groups they were singled out, each of which might have shown a sign by chance.
    """

    def __init__(self, gauge: Gauge, images: Sequence[Seen], chances: float = 1) -> None:
        self._gauge = gauge
        self._images = images
        self._chances = chances
        self._reading = statistics.median(image.sighting.octaves for image in images)
        self._by_size = statistics.median(image.by_size for image in images)
        self._has_their_shape = images[0].has_their_shape

        self._scatter = math.hypot(gauge.spread / math.sqrt(len(images)), _LEAST_ERROR)
        # Images like the labelled ones read truer.
        novelty = min(1, *map(self._distance, (0, self._by_size, self._reading)))
        self._error = math.hypot(self._scatter, novelty * _FEW_IMAGES_ERROR / len(gauge.grains))

        grain = torch.tensor([image.sighting.grain for image in images]).mean(dim=0)
        least_gap = _OTHER_GRAIN + _GRAIN_BY_CHANCE * math.log(chances)
        self.has_other_grain = min(math.dist(grain, labelled) for labelled, _ in gauge.grains) > least_gap
        self._seem_enlarged = self.has_other_grain and bool(grain.sum() < gauge.grains[:, 0].sum(dim=1).min())
        self._from_their_grain, self._from_halved_grain = (math.dist(grain, mean) for mean in gauge.grains.mean(dim=0))

        self._are_resized = self._judge_size()
        self._other_scale = self._judge_reading()

    def verdict(self, image: Seen) -> Verdict:
        """Return the scale of one of the images."""
        if self._other_scale is not None:
            return Verdict(self._other_scale, is_decided=True, is_contradicted=False)
        octaves = image.by_size if self._are_resized else 0.0
        return Verdict(octaves, self._are_resized is not None, self._contradict(octaves))

    def is_nearer(self, octaves: float, other: float, factor: float) -> bool:
        """Tell whether the images are by a factor nearer to the labelled ones at one scale than at another."""
        needed = factor * self._chances**_NEARER_BY_CHANCE
        return self._distance(other) >= needed * max(self._distance(octaves), _FAMILIAR)

    def _contradict(self, octaves: float) -> bool:
        """Tell whether a sign speaks against a scale. It is too little to change the scale, but ends the estimate."""
        errors = _CONTRADICTING_ERRORS
        if not self._are_resized:
            if self._seem_enlarged:
                return True
            if self._from_halved_grain < self._from_their_grain and self._reading >= LEAST_OCTAVES:
                if self._has_their_shape and 0 < self._by_size <= 2 * self._reading:
                    return True
                errors = _SURE_ERRORS
        return abs(self._reading - octaves) > max(LEAST_OCTAVES, errors * self._error)

    def _judge_size(self) -> bool | None:
        """Tell whether the images show scenes like the labelled ones with another number of pixels, or None if open."""
        if not self._by_size:
            return False
        gain = self._gain(self._by_size)
        reads_so = self._reading / self._by_size >= 0.5 and abs(self._reading) >= LEAST_OCTAVES
        if reads_so and self.is_nearer(self._by_size, 0, _MUCH_NEARER):
            return True
        if self._has_their_shape and self.is_nearer(self._by_size, 0, _PLAINLY_NEARER):
            return True
        is_sure = reads_so and abs(self._reading) >= _SURE_ERRORS * self._scatter
        judge = self._judge_smaller if self._by_size > 0 else self._judge_larger
        return judge(gain, reads_so, is_sure)

    def _judge_smaller(self, gain: float, reads_so: bool, is_sure: bool) -> bool | None:
        """Tell small copies from crops."""
        seem_cropped = self._from_halved_grain > _CLOSER_GRAIN * self._from_their_grain
        seem_shrunk = self._from_their_grain > _CLOSER_GRAIN * self._from_halved_grain
        if not self._has_their_shape or not reads_so or seem_cropped:
            return False
        if is_sure and (gain >= 1 or seem_shrunk):
            return True
        is_open = gain >= 1 or (is_sure and (gain >= _NOT_FARTHER or self._by_size >= _FAR_OCTAVES))
        return None if is_open else False

    def _judge_larger(self, gain: float, reads_so: bool, is_sure: bool) -> bool | None:
        """Tell large copies from mosaics and wider views. Enlarging changes the grain more than a better camera."""
        if self.has_other_grain and self._has_their_shape:
            return True if reads_so or gain >= 1 else None
        if self.has_other_grain and reads_so and gain >= 1:
            return True
        if is_sure and self.is_nearer(self._by_size, 0, _CLEARLY_NEARER):
            return True
        if gain >= 1 and (is_sure or (reads_so and self._has_their_shape)):
            return None
        return None if is_sure and self._has_their_shape and -self._by_size >= _FAR_OCTAVES else False

    def _judge_reading(self) -> float | None:
        """Return the scale that the gauge reads, if the size does not suggest it and other signs bear it out."""
        gap = min(abs(self._reading), abs(self._reading - self._by_size))
        if gap < LEAST_OCTAVES or abs(self._reading) >= FARTHEST:
            return None
        nearest = min(math.floor(2 * self._reading) / 2, math.ceil(2 * self._reading) / 2, key=self._distance)
        factor = _PLAINLY_NEARER if self.has_other_grain else _UNMISTAKABLY_NEARER
        if abs(nearest) >= LEAST_OCTAVES and self.is_nearer(nearest, self._by_size if self._are_resized else 0, factor):
            return _rounded(nearest)
        if self._are_resized or not self._seem_enlarged or self._reading > 0 or gap < _SURE_ERRORS * self._error:
            return None
        # Blurred images of something else read as any scale, so they must also look familiar at it.
        return _rounded(self._reading) if self._distance(self._reading) <= self._gauge.limit else None

    def _gain(self, octaves: float) -> float:
        """Return by what factor the images are nearer to the labelled ones at a scale than at scale 1."""
        return self._distance(0) / self._distance(octaves)

    def _distance(self, octaves: float) -> float:
        return max(1e-6, statistics.median(image.sighting.distance_at(octaves) for image in self._images))


def _rounded(octaves: float) -> float:
    return min(map(math.log2, _OTHER_SCALES), key=lambda plain: abs(plain - octaves))


def _shape(size: Size) -> float:
    return max(size) / min(size)
