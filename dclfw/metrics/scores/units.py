"""Which of the scored images count as one in an interval."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dclfw.data.related import related_groups
from dclfw.data.related.copies import near_copies
from dclfw.data.related.thumbnails import thumbnails_of
from dclfw.data.source import ImageSource
from dclfw.metrics.scores.intervals import FEWEST_UNITS

_MOST_GROUPED = 1024  # Up to so many images, those that are not scored help to show which are related.
_STRETCHES = 8  # in all: enough for an interval, and each as long as can be
_SHORTEST_STRETCH = 12  # images, so that only a long clip is divided


class Units(NamedTuple):
    """The units of some images."""

    numbers: np.ndarray
    """A number for each image, which the images of one unit share."""
    note: str | None = None
    """What the user must know to read the interval."""


def units_of(source: ImageSource, images: Sequence[int]) -> Units:
    """Return the units of some of a source's images, which are given by their indices, in order.

    Related images are one unit. If that leaves too few, long clips and scenes are divided into stretches that show
    different things. The interval is then for more of the same clips, and the note says so.
    """
    indices = np.arange(len(source)) if len(source) <= _MOST_GROUPED else np.array(images)
    places = np.searchsorted(indices, images)
    groups = related_groups(source, indices)
    count = len(set(groups[places]))
    if count >= FEWEST_UNITS or count == len(images):
        return Units(groups[places])
    stretches = _stretches(source, indices, groups)[places]
    related = f"The {len(images)} scored images are of only {count} clip(s) or scene(s)"
    if len(set(stretches)) > count:
        return Units(stretches, f"{related}, so the intervals hold for more of those, and not for others.")
    return Units(groups[places], f"{related}, so the intervals are wide.")


def _stretches(source: ImageSource, indices: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return a number for each image's stretch. Stretches whose middle images are near-copies have the same."""
    length = max(_SHORTEST_STRETCH, len(indices) // _STRETCHES)
    numbers = np.zeros(len(indices), int)
    middles: list[int] = []
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        for stretch in np.array_split(members, max(1, len(members) // length)):
            numbers[stretch] = len(middles)
            middles.append(stretch[len(stretch) // 2])
    if len(middles) > 1:
        for one, other in near_copies(thumbnails_of(source, indices[middles])):
            numbers[numbers == numbers[middles[one]]] = numbers[middles[other]]
    return numbers
