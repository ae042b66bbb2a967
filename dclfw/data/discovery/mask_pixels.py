"""Telling masks from photographs by their pixels, where their names are not enough."""

from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path

import numpy as np

from dclfw.base.errors import UserError
from dclfw.data.files import decode

_ROWS = 128
_NOISE = 3  # by which neighbors in a JPEG's flat area differ


class Look(IntEnum):
    """How much a file looks like a mask."""

    PHOTO = 0
    GRAY = 1
    """One channel of many values, without loss: a gray image, or a mask of many small regions."""
    FEW_VALUES = 2
    """A mask of small regions, or a dim image."""
    FLAT = 3
    """Large areas of one value, as no photograph has."""


def look_of(path: Path) -> Look | None:
    """Return how a file looks, or None if it cannot be read."""
    try:
        numbers = decode.read_raster(path).numbers[:3]
    except UserError:
        return None
    numbers = np.nan_to_num(numbers[:, :: 1 + numbers.shape[1] // _ROWS].astype(np.float32))
    is_lossy = path.suffix.lower() in decode.JPEG
    flat = (np.abs(np.diff(numbers, append=numbers[..., -1:])) <= _NOISE * is_lossy).all(axis=0).mean()
    levels = (numbers + 16) // 32 if is_lossy else numbers
    counts = np.sort(np.unique(np.tensordot((1e-4, 1, 1e4)[: len(levels)], levels, 1), return_counts=True)[1])
    if is_lossy:  # a smooth photograph is flat too, but it is not made of a few colors
        exact = np.sort(np.unique(numbers.sum(axis=0), return_counts=True)[1])
        is_mask = flat > 0.6 and counts[-12:].sum() > 0.85 * counts.sum() and exact[-12:].sum() > 0.5 * exact.sum()
        return Look.FLAT if is_mask else Look.PHOTO
    if flat > 0.75 or len(counts) <= 3:
        return Look.FLAT
    return Look.FEW_VALUES if len(counts) <= 32 else Look.PHOTO if np.ptp(numbers, axis=0).any() else Look.GRAY


def least_look(paths: Iterable[Path]) -> Look | None:
    """Return the look of the file that is least like a mask, or None if none can be read."""
    least = None
    for look in map(look_of, paths):
        least = look if least is None else least if look is None else min(least, look)
        if least == Look.PHOTO:
            break
    return least
