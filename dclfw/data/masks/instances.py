"""Telling masks that number each object, as cellpose and StarDist do, from masks of classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from dclfw.base.errors import UserError
from dclfw.data.masks.stored import StoredMask

_MOST = 0.8  # as a share
_FEW = 4
_MANY = 10


class _Numbering(NamedTuple):
    """The numbers above 0 in one mask."""

    numbers: list[int]
    whole: int
    """How many of them are in one piece."""
    is_on_background: bool

    @property
    def objects(self) -> int:
        return len(self.numbers)

    @property
    def largest(self) -> int:
        return self.numbers[-1]

    @property
    def has_no_gaps(self) -> bool:
        return self.objects >= _MOST * self.largest


def are_instances(masks: Sequence[StoredMask], grays: Sequence[np.ndarray]) -> bool:
    """Tell whether the masks' numbers (H, W) count objects. Refuse masks whose numbers may as well be classes.

    An object is in one piece, and each mask counts its own from 1, so that their number varies.
    """
    if all(len(np.unique(gray[::2, ::2])) < _FEW for gray in grays):
        return False
    found = [(mask, numbering) for mask, gray in zip(masks, grays, strict=True) if (numbering := _numbering(gray))]
    numberings = [numbering for _, numbering in found]
    if not found or sum(own.whole for own in numberings) < _MOST * sum(own.objects for own in numberings):
        return False
    mask, fullest = max(found, key=lambda pair: pair[1].objects)
    have_no_gaps = np.mean([own.has_no_gaps for own in numberings]) >= _MOST
    largest = [own.largest for own in numberings]
    are_counted = have_no_gaps and np.mean(np.equal(largest, max(largest))) <= 1 / 2
    if are_counted and fullest.objects >= _MANY:
        return True
    are_global = len(set().union(*(own.numbers for own in numberings))) >= 3 * fullest.objects
    is_open = fullest.objects >= _MANY and (have_no_gaps or are_global or fullest.is_on_background)
    if is_open or (are_counted and fullest.objects >= _FEW and all(own.objects == own.largest for own in numberings)):
        raise UserError(
            f"{mask.path} has {fullest.objects} numbers that each mark one piece, so they may count objects or be "
            "classes. Give --data.mask_kind instances to read them all as one class, or --data.mask_kind classes."
        )
    return False


def _numbering(gray: np.ndarray) -> _Numbering | None:
    numbers, places, areas = np.unique(gray.clip(0), return_inverse=True, return_counts=True)
    if numbers[-1] == 0:
        return None
    has_zero = numbers[0] == 0
    places = places.reshape(gray.shape) + (0 if has_zero else 1)
    whole = 0
    for place, box in enumerate(ndimage.find_objects(places), 1):
        whole += ndimage.label(places[box] == place, np.ones((3, 3)))[1] == 1
    return _Numbering(numbers[numbers > 0].tolist(), whole, bool(has_zero and areas[0] > gray.size / 4))
