"""Laying a mask over its image, where it has another resolution, or was drawn before the image's EXIF rotation."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np

from dclfw.base.errors import UnreadableImageError, UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.data.files import decode, parts
from dclfw.data.files.raster import turned
from dclfw.data.files.source import Paths
from dclfw.data.source import check_same_shape, has_same_shape

Drawn = Literal["upright", "stored"]
"""On what a mask was drawn: the image after its EXIF rotation, or its pixels as they are stored."""

_COARSEST = 10
_MOST_HEADERS = 512
_MOST_COMPARED = 12
_COMPARED_SIDE = 128
_CLEARLY = 1.5  # times as much of the colors' variance


class Fitting:
    """Brings the labels of a set's masks to their images' size and orientation.

    Args:
        images: The images that have masks.
        drawn_for: Gives the labels (h, w) of one of them, by its index, as they were drawn.
        drawn: What the user has said of the masks.
    """

    def __init__(self, images: Paths, drawn_for: Callable[[int], np.ndarray], drawn: Drawn | None) -> None:
        self._images = images
        self._drawn_for = drawn_for
        self._drawn = drawn

    def fitted(self, labels: np.ndarray, mask: Path, image: Path) -> np.ndarray:
        """Return labels (h, w) as (H, W) of the upright image. ``mask`` is their file."""
        file, part = parts.split(image)
        orientation = decode.header_of(file).orientation
        size = decode.upright_size(image)
        if orientation > 1 and part.cell is None:
            drawn = _drawn_by_shape(labels, size, orientation) or self._drawn or self._drawn_in_the_set
            if drawn == "stored":
                labels = turned(labels, orientation)
        if labels.shape[::-1] == size:
            return np.ascontiguousarray(labels)
        check_same_shape(labels.shape[::-1], mask, size, image)
        if _COARSEST * len(labels) < size[1]:  # too few pixels to tell even its shape
            raise UserError(
                f"{mask} is {labels.shape[1]} x {len(labels)}, but its image {image} is {size[0]} x {size[1]}. A mask "
                f"needs at least 1/{_COARSEST} of its image's sides."
            )
        return _resized(labels, size)

    def notes(self) -> Iterator[str]:
        """Yield what is done to some of the masks, so that they fit."""
        resized = rotated = None
        for index in evenly_spaced(len(self._images), _MOST_COMPARED):
            image = self._images[index]
            with suppress(UserError):  # it is reported when the mask is used
                labels, size = self._drawn_for(index), decode.upright_size(image)
                if _drawn_by_shape(labels, size, _orientation(image)) == "stored":
                    rotated = f"Masks that were drawn before the EXIF rotation, as that of {image}, are turned too."
                if sorted(labels.shape) != sorted(size):
                    resized = f"Masks of another resolution, as that of {image}, are brought to their image's size."
        yield from filter(None, (resized, rotated))

    @cached_property
    def _drawn_in_the_set(self) -> Drawn:
        """How the masks were drawn whose shape does not tell: as the set's others, or else upright, if that fits."""
        indices = (index for index in evenly_spaced(len(self._images), _MOST_HEADERS) if self._is_turned(index))
        by_shape = set()
        fits = np.zeros(2)
        for index in islice(indices, _MOST_COMPARED):
            image = self._images[index]
            with suppress(UnreadableImageError):
                labels, orientation = self._drawn_for(index), _orientation(image)
                if drawn := _drawn_by_shape(labels, decode.upright_size(image), orientation):
                    by_shape.add(drawn)
                else:
                    fits += _fits(image, labels, turned(labels, orientation))
                    example = image
        if len(by_shape) == 1:
            return by_shape.pop()
        if fits.any() and (by_shape or fits[1] > _CLEARLY * fits[0]):
            raise UserError(
                f"{example} is turned by its EXIF tag, and its mask may have been drawn before that or after. Give "
                "--data.masks_drawn stored for before, or --data.masks_drawn upright for after."
            )
        return "upright"

    def _is_turned(self, index: int) -> bool:
        with suppress(UnreadableImageError):
            return _orientation(self._images[index]) > 1 and not parts.split(self._images[index])[1].cell
        return False


def _orientation(image: Path) -> int:
    return decode.header_of(parts.file_of(image)).orientation


def _drawn_by_shape(labels: np.ndarray, size: tuple[int, int], orientation: int) -> Drawn | None:
    """Return how a mask was drawn, if its shape fits only one of the two."""
    fits_upright = has_same_shape(labels.shape[::-1], size)
    if orientation <= 4 or fits_upright == has_same_shape(labels.shape, size):
        return None
    return "upright" if fits_upright else "stored"


def _fits(image: Path, *candidates: np.ndarray) -> list[float]:
    """Return the share of an image's variance that each of some masks explains."""
    numbers = np.nan_to_num(decode.read_raster(image).numbers.astype(np.float32))
    colors = _resized(numbers, (_COMPARED_SIDE, _COMPARED_SIDE)).reshape(len(numbers), -1)
    colors = colors - colors.mean(axis=1, keepdims=True)
    shares = []
    for labels in candidates:
        places = np.unique(_resized(labels, (_COMPARED_SIDE, _COMPARED_SIDE)), return_inverse=True)[1].ravel()
        explained = sum((np.bincount(places, band) ** 2 / np.bincount(places)).sum() for band in colors)
        shares.append(float(explained / max(np.square(colors).sum(), np.finfo(np.float32).tiny)))
    return shares


def _resized(numbers: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return numbers (..., h, w) at a (width, height). Each pixel takes the one under its center."""
    lengths = zip(numbers.shape[-2:], size[::-1], strict=True)
    rows, cols = ((2 * np.arange(wanted) + 1) * own // (2 * wanted) for own, wanted in lengths)
    return numbers[..., rows[:, None], cols]
