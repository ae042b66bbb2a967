"""Deciding at which scale images are predicted, from what a gauge has found in them and from their sizes.

There are three explanations: things are as large as in the labelled images, the images show the same scenes with
another number of pixels, or they have some other scale. Each is weighed by the gauge's reading, by the images' distance
from the labelled ones, and by their grain. One image is weak evidence, so images of one size are judged together.
Scales are in octaves, as in ``gauge``.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch

from dclfw.prediction.gauge import Gauge, Sighting
from dclfw.prediction.tilings import Size, typical_size

LARGEST_SCALE = 16

LEAST_OCTAVES = 0.45
"""Sizes and scales that differ by less than this, which is a factor of 1.37, count as the same."""

# How likely each explanation is beforehand, against 1 for the labelled scale and for a resized image of their shape.
_OTHER_SHAPE_PRIOR = 0.1
_ENLARGING_PRIOR = 0.1
_SHRINKING_PRIOR = 0.03  # lower, because bare ground and water read as if they were seen from nearby
_OTHER_SCALES = (1 / 8, 1 / 6, 1 / 4, 1 / 3, 1 / 2, 2 / 3, 1.5, 2, 3, 4, 6, 8)
_SHAPE_TOLERANCE = 0.03

# The reading's error. On CamVid and Dubai, a whole set is off by up to 0.25 with 12 labelled images, and by 0.9 with 3.
_LEAST_ERROR = 0.12
_FEW_IMAGES_ERROR = 2.0  # divided by the number of labelled images
_WILD_READING = 0.05  # the density of a reading that fits no explanation, which thus favors none
_DISTANCE_POWER = 3  # half the distance from the labelled images makes an explanation 8 times as likely
_FAMILIAR = 1.15  # the most that a scale which the size does not suggest may add to that distance

# Grains differ by 0.2 within a set, by 0.4 between cameras, and by 0.8 or more after enlarging.
_USUAL_GRAIN_NOISE = 0.2
_GRAIN_SHARED_NOISE = 0.06
_OTHER_GRAIN = 0.6
_OTHER_GRAIN_ODDS = 30
_SAME_GRAIN_ODDS = 1 / 3  # a better camera has the same grain too

_LEAST_ODDS = 1.5
_SURE_ODDS = 5
_MUCH_NEARER = 2
_MIXED_SHARE = 0.4
_CONTRADICTING_ERRORS = 3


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
    """False if the labelled scale and that of the image's size are about as likely."""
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
    """Return the scale of each image."""
    groups = defaultdict(list)
    for place, image in enumerate(images):
        groups[round(2 * image.by_size), image.has_their_shape, _has_other_grain(gauge, [image])].append(place)
    verdicts: dict[int, Verdict] = {}
    for places in groups.values():
        verdicts.update(zip(places, _decide_group(gauge, [images[place] for place in places]), strict=True))
    return [verdicts[place] for place in range(len(images))]


class _Odds(NamedTuple):
    """How likely each explanation of some images is, up to a common factor."""

    same: float
    resized: float
    other: float
    reading: float
    error: float

    def verdict(self, image: Seen) -> Verdict:
        if self.other > max(self.same, self.resized):
            return Verdict(_rounded(self.reading), is_decided=True, is_contradicted=False)
        octaves = image.by_size if self.resized > self.same else 0.0
        is_decided = max(self.same, self.resized) >= _LEAST_ODDS * min(self.same, self.resized)
        is_contradicted = abs(self.reading - octaves) > max(LEAST_OCTAVES, _CONTRADICTING_ERRORS * self.error)
        return Verdict(octaves, is_decided, is_contradicted)

    def is_sure(self) -> bool:
        _, second, best = sorted((self.same, self.resized, self.other))
        return best >= _SURE_ODDS * second


def _decide_group(gauge: Gauge, images: Sequence[Seen]) -> list[Verdict]:
    """Give images of one size their common scale, unless many of them, or one very plainly, have another."""
    together = _odds(gauge, images)
    verdicts = []
    own_verdicts = []
    dissenters = 0
    for image in images:
        alone = _odds(gauge, [image])
        common, own = together.verdict(image), alone.verdict(image)
        reads_so = abs(alone.reading - own.octaves) < abs(alone.reading - common.octaves)
        dissents = reads_so and alone.is_sure() and abs(own.octaves - common.octaves) >= LEAST_OCTAVES
        distance_at = image.sighting.distance_at
        is_plain = distance_at(common.octaves) > _MUCH_NEARER * distance_at(own.octaves)
        verdicts.append(own if dissents and is_plain else common)
        is_by_size = image.by_size != 0 and own.octaves in (0, image.by_size)
        own_verdicts.append(own if is_by_size else verdicts[-1])
        dissenters += dissents and is_by_size
    is_mixed = dissenters >= max(2, _MIXED_SHARE * len(images))
    return own_verdicts if is_mixed else verdicts


def _odds(gauge: Gauge, images: Sequence[Seen]) -> _Odds:
    """Weigh the explanations, if one of them holds for all of the images."""

    def distance(octaves: float) -> float:
        return max(1e-6, statistics.median(image.sighting.distance_at(octaves) for image in images))

    reading = statistics.median(image.sighting.octaves for image in images)
    by_size = statistics.median(image.by_size for image in images)
    novelty = min(1, distance(0), distance(by_size), distance(reading))  # images like the labelled ones read truer
    error = math.hypot(
        gauge.spread / math.sqrt(len(images)), _LEAST_ERROR, novelty * _FEW_IMAGES_ERROR / len(gauge.grains)
    )

    def density(octaves: float) -> float:
        return statistics.NormalDist(octaves, error).pdf(reading) + _WILD_READING

    def other_signs(octaves: float) -> float:
        return (distance(0) / distance(octaves)) ** _DISTANCE_POWER * _grain_odds(gauge, images, octaves)

    resized = 0.0
    if by_size:
        resized = (1 if images[0].has_their_shape else _OTHER_SHAPE_PRIOR) * density(by_size) * other_signs(by_size)
    other = 0.0
    gap = min(abs(reading), abs(reading - by_size))
    # Images of something else read as any scale, so they must also look familiar at it.
    is_familiar = gap >= 2 * error and distance(reading) <= min(_FAMILIAR * distance(0), gauge.limit)
    is_much_nearer = _MUCH_NEARER * distance(reading) <= min(distance(0), _MUCH_NEARER**2 * gauge.limit)
    if gap >= LEAST_OCTAVES and (is_familiar or is_much_nearer):
        other = (_ENLARGING_PRIOR if reading > 0 else _SHRINKING_PRIOR) * other_signs(reading)
    if by_size * reading > 0 and images[0].has_their_shape:  # the size is the more exact of the two
        other /= _SURE_ODDS
    return _Odds(density(0), resized, other, reading, error)


def _grain_odds(gauge: Gauge, images: Sequence[Seen], octaves: float) -> float:
    """Return how much likelier the images' grain is if they need this scale than if they have the labelled one."""
    if octaves < 0:
        return _OTHER_GRAIN_ODDS if _has_other_grain(gauge, images) else _SAME_GRAIN_ODDS
    count = len(gauge.grains)
    of_one = (_USUAL_GRAIN_NOISE**2 + count * gauge.grains[:, 0].var(dim=0, correction=0).mean()) / count
    noise = _GRAIN_SHARED_NOISE**2 + of_one * (2 / len(images) + 1 / count)  # a smaller image's grain is noisier
    # A ratio, so that a grain which is far from both, as after another filter, favors neither.
    from_own, from_halved = noise + (gauge.grains.mean(dim=0) - _grain(images)).square().mean(dim=1)
    return float(from_own / from_halved) ** _DISTANCE_POWER


def _has_other_grain(gauge: Gauge, images: Sequence[Seen]) -> bool:
    """Tell whether the images' grain is far from that of every labelled image."""
    return float((gauge.grains[:, 0] - _grain(images)).square().mean(dim=1).min().sqrt()) > _OTHER_GRAIN


def _grain(images: Sequence[Seen]) -> torch.Tensor:
    return torch.tensor([image.sighting.grain for image in images]).mean(dim=0)


def _rounded(octaves: float) -> float:
    return min(map(math.log2, _OTHER_SCALES), key=lambda plain: abs(plain - octaves))


def _shape(size: Size) -> float:
    return max(size) / min(size)
