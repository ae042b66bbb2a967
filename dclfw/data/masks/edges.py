"""Telling the pixels that smoothing has put on a mask's edges from those of its classes."""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from dclfw.data.masks.stored import WHITE

_JPEG_NOISE = 8  # how far compression moves a flat area's gray level
_LEAST_AREA = 0.05  # the share of a JPEG that a gray level must fill to be a class
_MOST_FLAT = 0.2  # of an edge's pixels
_MOST_ON_EDGES = 0.5  # of a mask's pixels
_REACH = 5  # pixels across, within which an edge has a darker and a brighter side
_SPECK = 4  # pixels
_FEWEST_BLENDS = 8  # gray levels


def noise_of(is_lossy: bool) -> int:
    """Return how far a stored number may be from the one that was drawn."""
    return _JPEG_NOISE if is_lossy else 0


def are_flat(numbers: np.ndarray) -> np.ndarray:
    """Tell for each pixel (H, W) whether its eight neighbors are like it. A class has such pixels, and no edge has."""
    return ndimage.minimum_filter(numbers, 3) == ndimage.maximum_filter(numbers, 3)


def is_black_and_white(gray: np.ndarray, is_lossy: bool) -> bool:
    """Tell whether all pixels (H, W) are 0 or 255, but for compression's noise and for edges that were smoothed."""
    if gray.max() > WHITE:
        return False
    gray = gray.clip(0).astype(np.uint8)
    is_between = _are_between(gray, is_lossy)
    if not is_lossy and not is_between.any():
        return True
    is_flat = are_flat(gray)
    fills_an_area = np.bincount(gray[is_flat], minlength=WHITE + 1) > _LEAST_AREA * gray.size
    if is_lossy and fills_an_area[: WHITE // 2].sum() > 1:  # classes such as 0, 1 and 2, which lie within the noise
        return False
    count = is_between.sum()
    if (is_flat & is_between).sum() > _MOST_FLAT * count or count > _MOST_ON_EDGES * gray.size:
        return False
    if is_lossy or (count <= _SPECK and np.median(gray) in (0, WHITE)):
        return True
    # Scribbles and clicks are thin too. But they have no sides that they lie between, or their numbers are small.
    return bool(2 * _are_on_slopes(gray)[is_between].sum() >= count and gray[is_between].max() >= WHITE // 8)


def levels_if_smoothed(masks: Iterable[np.ndarray]) -> frozenset[int] | None:
    """Return the gray levels that are classes, if the masks (H, W) have many others that only lie between those."""
    classes: set[int] = set()
    counts = np.zeros(WHITE + 1, int)
    on_slopes = np.zeros(WHITE + 1, int)
    for gray in masks:
        if gray.max() > WHITE:
            return None
        gray = gray.clip(0).astype(np.uint8)
        classes.update(np.flatnonzero(np.bincount(gray[are_flat(gray)])).tolist())
        counts += np.bincount(gray.ravel(), minlength=WHITE + 1)
        on_slopes += np.bincount(gray[_are_on_slopes(gray)], minlength=WHITE + 1)
    others = [level for level in np.flatnonzero(counts).tolist() if level not in classes]
    blends = [level for level in others if on_slopes[level] > (1 - _MOST_FLAT) * counts[level]]
    if len(blends) < max(_FEWEST_BLENDS, len(classes)) or counts[others].sum() > _MOST_ON_EDGES * counts.sum():
        return None
    return frozenset(classes)


def lie_between(pixels: np.ndarray, chosen: np.ndarray) -> bool:
    """Tell whether most of the ``chosen`` pixels (H, W, 3) have a darker and a brighter side in some channel."""
    is_on_a_slope = np.any([_are_on_slopes(channel) for channel in np.moveaxis(pixels, -1, 0)], axis=0)
    return bool(is_on_a_slope[chosen].mean() >= 1 / 2)


def _are_between(gray: np.ndarray, is_lossy: bool) -> np.ndarray:
    return (gray > noise_of(is_lossy)) & (gray < WHITE - noise_of(is_lossy))


def _are_on_slopes(gray: np.ndarray) -> np.ndarray:
    return (ndimage.minimum_filter(gray, _REACH) < gray) & (gray < ndimage.maximum_filter(gray, _REACH))
