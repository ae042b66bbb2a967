"""The rule by which the stored numbers of a mask become classes."""

from typing import NamedTuple

import numpy as np

from dclfw.base.errors import UserError
from dclfw.core.geometry import IGNORE
from dclfw.data.masks.color_map import ColorMap
from dclfw.data.masks.stored import WHITE, StoredMask

_JPEG_NOISE = 8  # how far compression moves a flat area's gray level
_LEAST_AREA = 0.05  # the share of a mask that a gray level must fill to be a class
# The gray pixels of a mask are smoothed edges if they are few, if few of them are flat, and if they have many levels.
_MOST_EDGE_PIXELS = 0.3
_MOST_FLAT_EDGE_PIXELS = 0.2
_MOST_LEVELS_OF_CLASSES = 16


class MaskFormat(NamedTuple):
    """How the pixels of a set's mask files become classes."""

    ignore_index: int | None = WHITE
    """The class that marks unlabelled pixels."""
    colors: ColorMap | None = None
    """The class of each color, if the masks are read by their colors."""
    two_classes: bool = False
    """Whether the masks are black and white, which are then the classes 0 and 255."""
    by_gray: bool = False
    """Whether a palette's gray levels are the classes, because its entries are numbered anew in each file."""

    def classes(self, mask: StoredMask) -> np.ndarray:
        """Return each pixel's class (H, W), with ``IGNORE`` for the unlabelled pixels."""
        if self.colors is not None:
            numbers = self.colors.decode(mask.colors(), mask.path, nearest=mask.is_lossy)
        elif self.two_classes:
            numbers = self._black_or_white(mask)
        else:
            numbers = self.gray(mask)
            if mask.is_lossy:
                raise UserError(
                    f"{mask.path} is a JPEG that is not just black and white, and compression has blurred its values, "
                    "so its classes are ambiguous. Save the masks as PNG, or list each class's color or gray level, "
                    "such as `road 128 128 128`, in a file for --data.color_map."
                )
        return np.where((numbers < 0) | (numbers == self.ignore_index), IGNORE, numbers)

    def has_colors(self, mask: StoredMask) -> bool:
        """Tell whether a mask is a color picture, whose pixels do not hold one number each."""
        numbers = self._numbers(mask)
        return numbers.ndim == 3 and bool((np.ptp(numbers, axis=-1) > _noise(mask.is_lossy)).any())

    def gray(self, mask: StoredMask) -> np.ndarray:
        """Return the one number (H, W) that each pixel holds."""
        if self.has_colors(mask):
            raise UserError(
                f"{mask.path} is a color picture. Say which color is which class with --data.color_map FILE, "
                "or save class indices as a gray or palette PNG."
            )
        numbers = self._numbers(mask)
        if numbers.ndim == 3:
            numbers = numbers[..., 0]
        return numbers.astype(np.int64)

    def _numbers(self, mask: StoredMask) -> np.ndarray:
        return mask.colors() if self.by_gray else mask.numbers

    def _black_or_white(self, mask: StoredMask) -> np.ndarray:
        """Return 0 or 255 for each pixel, whichever is nearer."""
        gray = self.gray(mask)
        if not is_black_and_white(gray, mask.is_lossy):
            raise UserError(
                f"{mask.path} has other values than 0 and 255, but the masks that were looked at first have only "
                "these, and so were taken as two classes. Correct it, or list all classes in a file classes.txt."
            )
        rounded = np.where(gray > WHITE // 2, WHITE, 0)
        return np.where(gray < 0, IGNORE, rounded)


def is_black_and_white(gray: np.ndarray, is_lossy: bool) -> bool:
    """Tell whether all pixels (H, W) are 0 or 255, but for compression's noise and for edges that were smoothed."""
    if gray.max() > WHITE:
        return False
    gray = gray.clip(0)
    # A class fills areas with one level. An edge has many levels, and is thin.
    inner = gray[1:, 1:]
    is_flat = (inner == gray[:-1, 1:]) & (inner == gray[1:, :-1])
    fills_an_area = np.bincount(inner[is_flat].astype(int), minlength=WHITE + 1) > _LEAST_AREA * gray.size
    if is_lossy and fills_an_area[: WHITE // 2].sum() > 1:  # classes such as 0, 1 and 2, which lie within the noise
        return False
    is_between = (gray > _noise(is_lossy)) & (gray < WHITE - _noise(is_lossy))
    if not is_between.any():
        return True
    flat_between = (is_flat & is_between[1:, 1:]).sum()
    is_thin = flat_between < _MOST_FLAT_EDGE_PIXELS * is_between.sum() and is_between.mean() < _MOST_EDGE_PIXELS
    if not is_thin:
        return False
    if is_lossy:
        return True
    return bool(len(np.unique(gray[is_between])) > _MOST_LEVELS_OF_CLASSES and gray.max() > WHITE // 2)


def _noise(is_lossy: bool) -> int:
    return _JPEG_NOISE if is_lossy else 0
