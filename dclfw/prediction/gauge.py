"""Measuring how large things appear in an image, and how much it resembles the labelled images.

The labelled images are shown to the encoder at several known zooms, and a ridge regression learns to read the zoom off
their descriptions. A new image's scale is the zoom at which it reads as the labelled ones do. Scales are in octaves
here: -1 means that an image must be halved.
"""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from dclfw.base.spacing import evenly_spaced
from dclfw.encoders.base import Encoder
from dclfw.prediction.grain import grain_of
from dclfw.prediction.windows import CONTRASTS, describe

_STEP = 0.5
_TAUGHT = [step * _STEP for step in range(-4, 5)]
_MOST_TAUGHT_IMAGES = 16  # each goes through the encoder at every zoom
_MOST_QUARTERS = 2048  # four of each of 512 images, which add some megabytes to a head's file
_MOST_STEPS = 6
_NEAR = 0.2  # a reading below this is taken as it is, which saves most images a second look
_RIDGE = 0.2
_CONTRASTS_WEIGHT = 10  # so that these few numbers count beside hundreds of features
_FOLDS = 4
_USUAL_SPREAD = 0.4  # that of Dubai's tiles. It counts as one more image, so that a few cannot agree by chance.
_MAD_TO_STD = 1.5
_UNLIKE = 1.5  # times the distance of a labelled image from the others
_LEAST_UNLIKE = 1.0  # as far as the labelled images' own quarters are from their mean

FARTHEST = _MOST_STEPS * _STEP
"""The scale that is given, with either sign, to an image that reads as the labelled ones do at none."""

_Views = Sequence[Tensor]
"""The descriptions of one image, at each of the zooms that are taught."""


class Sighting(NamedTuple):
    """What a gauge has found in one image."""

    octaves: float
    """The scale at which the image reads as the labelled ones do."""
    distances: Sequence[tuple[float, float]]
    """Each scale that was tried, with the image's distance from the labelled ones there."""
    grain: Sequence[float]

    def distance_at(self, octaves: float) -> float:
        """Return the distance at the nearest scale that was tried."""
        return min(self.distances, key=lambda tried: abs(tried[0] - octaves))[1]


class Gauge(NamedTuple):
    """What a head keeps of its labelled images, to compare new ones with."""

    weight: Tensor
    """(D,), which with the ``bias`` gives a description's zoom in octaves."""
    quarters: Tensor
    """(M, D), descriptions of every labelled image at its own scale, so that a rare kind of scene is known too."""
    grains: Tensor
    """(images, 2, bands), the grain of each image that the zoom was learned from, as it is and when halved."""
    bias: float
    zoom: float
    """How the labelled images are zoomed at their own scale."""
    spread: float
    """The standard deviation of the scale that is measured in a single image, in octaves."""
    limit: float
    """Beyond this distance, an image is unlike the labelled ones."""

    @classmethod
    def fit(cls, encoder: Encoder, images: Iterable[Tensor], count: int, cell: float) -> "Gauge":
        """Fit a gauge on ``count`` labelled images (C, H, W), for a head whose coarsest patches have this side."""
        # At half the images' resolution or less, the blur of an enlarged image does not count as much as its content.
        zoom = 16 / max(cell, min(32, 4 * cell))
        taught = evenly_spaced(count, _MOST_TAUGHT_IMAGES)
        known = []
        views = []
        grains = []
        for place, image in enumerate(images):
            quarters = describe(encoder, image, zoom, 2)
            known.append(quarters[evenly_spaced(len(quarters), max(1, _MOST_QUARTERS // count))])
            if place in taught:
                views.append([describe(encoder, image, zoom * 2**octaves, 2) for octaves in _TAUGHT])
                grains.append(torch.stack([grain_of(image), grain_of(image, shrink=2)]))
        weight, bias = _regression(views)
        errors = _held_out_errors(views)
        error = _MAD_TO_STD * statistics.median(map(abs, errors or [0]))
        spread = math.sqrt((_USUAL_SPREAD**2 + len(errors) * error**2) / (1 + len(errors)))
        return cls(weight, torch.cat(known), torch.stack(grains), bias, zoom, spread, _limit(known))

    def sight(self, encoder: Encoder, image: Tensor, also: Iterable[float] = (), searches: bool = True) -> Sighting:
        """Measure an image (C, H, W), and try it at the scales ``also``. Unless it ``searches``, only at those."""
        distances = {}

        @cache
        def reading_at(octaves: float) -> float:
            quarters = describe(encoder, image, self.zoom * 2**octaves, 3)
            distances[octaves] = _distance(quarters, self.quarters)
            return float(quarters.mean(dim=0) @ self.weight) + self.bias

        for octaves in also:
            reading_at(octaves)
        found = _zero_of(reading_at, _MOST_STEPS) if searches else math.nan
        return Sighting(found, sorted(distances.items()), grain_of(image).tolist())


def _regression(views: Sequence[_Views]) -> tuple[Tensor, float]:
    """Return the weight and the bias that give a description's zoom. Each image counts alike at each zoom."""
    seen = [(octaves, quarters) for image in views for octaves, quarters in zip(_TAUGHT, image, strict=True)]
    inputs = torch.cat([quarters for _, quarters in seen]).double()
    targets = torch.cat([inputs.new_full((len(quarters),), octaves) for octaves, quarters in seen])
    masses = torch.cat([inputs.new_full((len(quarters),), 1 / len(quarters) / len(seen)) for _, quarters in seen])
    inputs = inputs - masses @ inputs
    units = _padded((masses @ inputs.square()).sqrt())
    units[-CONTRASTS:] /= _CONTRASTS_WEIGHT
    inputs = inputs / units
    moments = inputs.T @ (masses[:, None] * inputs) + _RIDGE * torch.eye(len(units))
    weight = (torch.linalg.solve(moments, inputs.T @ (masses * targets)) / units).float()
    own_readings = [float(image[_TAUGHT.index(0)].mean(dim=0) @ weight) for image in views]
    return weight, -statistics.mean(own_readings)


def _held_out_errors(views: Sequence[_Views]) -> list[float]:
    """Return the scale of each labelled image, as a gauge finds it that has not seen it."""
    errors = []
    folds = min(_FOLDS, len(views)) if len(views) > 1 else 0
    for fold in range(folds):
        others = [image for place, image in enumerate(views) if place % folds != fold]
        weight, bias = _regression(others)
        for image in views[fold::folds]:
            readings = [float(quarters.mean(dim=0) @ weight) + bias for quarters in image]
            errors.append(_zero_of(dict(zip(_TAUGHT, readings, strict=True)).__getitem__, len(_TAUGHT) // 2))
    return errors


def _limit(known: Sequence[Tensor]) -> float:
    """Return the distance from which an image is unlike the labelled ones, given the quarters (M, D) of each.

    They are held out in runs, as neighbors in a folder are often frames of one clip or tiles of one scene.
    """
    if len(known) < 2:
        return math.inf
    distances = []
    for start, stop in pairwise([*evenly_spaced(len(known), _FOLDS), len(known)]):
        others = torch.cat([*known[:start], *known[stop:]])
        distances += [_distance(quarters, others) for quarters in known[start:stop]]
    usual = statistics.median(distances)
    return max(_LEAST_UNLIKE, _UNLIKE * usual, min(max(distances), 2 * _UNLIKE * usual))


def _zero_of(reading_at: Callable[[float], float], most_steps: int) -> float:
    """Return the scale at which the reading is zero, by steps from the image's own scale."""
    reading = reading_at(0.0)
    if abs(reading) < _NEAR:
        return -reading
    step = -math.copysign(_STEP, reading)
    for count in range(1, most_steps + 1):
        previous, reading = reading, reading_at(count * step)
        if previous * reading <= 0:
            return step * (count - reading / (reading - previous))
    return most_steps * step


def _distance(quarters: Tensor, known: Tensor) -> float:
    """Return how far descriptions (M, D) typically are from the nearest ``known`` ones, in those ones' variances."""
    units = _padded(known.std(dim=0, correction=0))
    nearest = torch.cdist(quarters / units, known / units, compute_mode="donot_use_mm_for_euclid_dist").amin(dim=1)
    return float(nearest.square().median()) / len(units)


def _padded(deviations: Tensor) -> Tensor:
    """Return standard deviations (D,) to divide by. A feature that hardly varies must not count for much."""
    return deviations + 0.1 * deviations[:-CONTRASTS].mean() + 1e-6
