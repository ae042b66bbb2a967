"""The rule by which the stored numbers of a mask become classes."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from dclfw.base.errors import UserError
from dclfw.core.geometry import IGNORE
from dclfw.data.masks.color_map import ColorMap
from dclfw.data.masks.edges import are_flat, is_black_and_white, noise_of
from dclfw.data.masks.stored import WHITE, StoredMask

MaskKind = Literal["classes", "instances", "per_class"]
"""What a set's masks hold: the classes' numbers, a number for each object, or one class in each file or channel."""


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
    are_instances: bool = False
    """Whether the numbers count objects, which are then all of the class 1."""
    first_channel: int | None = None
    """If each channel is a class: the first one's number. That is 1 if a pixel in no channel is the background."""
    levels: frozenset[int] | None = None
    """If edges were smoothed: the gray levels that are known to be classes. Those between them are ignored."""

    def classes(self, mask: StoredMask) -> np.ndarray:
        """Return each pixel's class (H, W), with ``IGNORE`` for the unlabelled pixels."""
        if self.colors is not None:
            numbers = self.colors.decode(mask.colors(), mask.path, nearest=mask.is_lossy)
        elif self.two_classes:
            numbers = self._black_or_white(mask)
        elif self.first_channel is not None:
            numbers = self._by_channel(mask, self.first_channel)
        elif self.are_instances:
            numbers = np.sign(np.atleast_3d(mask.numbers).max(axis=-1)).astype(np.int64)
        else:
            numbers = self.gray(mask)
            if mask.is_lossy:
                raise UserError(
                    f"{mask.path} is a JPEG that is not just black and white, and compression has blurred its values, "
                    "so its classes are ambiguous. Save the masks as PNG, or list each class's color or gray level, "
                    "such as `road 128 128 128`, in a file for --data.color_map."
                )
            if self.levels is not None:
                numbers = np.where(
                    np.isin(numbers, [*self.levels, *np.unique(numbers[are_flat(numbers)])]), numbers, IGNORE
                )
        return np.where((numbers < 0) | (numbers == self.ignore_index), IGNORE, numbers)

    def has_colors(self, mask: StoredMask) -> bool:
        """Tell whether a mask is a color picture, whose pixels do not hold one number each."""
        numbers = self._numbers(mask)
        return numbers.ndim == 3 and bool((np.ptp(numbers, axis=-1) > noise_of(mask.is_lossy)).any())

    def gray(self, mask: StoredMask) -> np.ndarray:
        """Return the one number (H, W) that each pixel holds."""
        if self.has_colors(mask):
            raise UserError(
                f"{mask.path} is a color picture. Say which color is which class with --data.color_map FILE, "
                "or save class indices as a gray or palette PNG. If each channel is a class, give --data.mask_kind "
                "per_class, and if each object has its own color, --data.mask_kind instances."
            )
        numbers = self._numbers(mask)
        if numbers.ndim == 3:
            numbers = numbers[..., 0]
        return numbers.astype(np.int64)

    def _numbers(self, mask: StoredMask) -> np.ndarray:
        return mask.colors() if self.by_gray else mask.numbers

    def _by_channel(self, mask: StoredMask, first: int) -> np.ndarray:
        channels = np.moveaxis(np.atleast_3d(mask.numbers), -1, 0)
        is_on = channels > channels.max() // 2
        return stacked(dict(enumerate(is_on, first)), background=0 if first else IGNORE)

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


def stacked(layers: Mapping[int, np.ndarray], background: int = 0) -> np.ndarray:
    """Return the classes (H, W), given where each is. The smaller lies over the larger, as a cup does in its disc."""
    labels = np.full(next(iter(layers.values())).shape, background, np.int64)
    for number in sorted(layers, key=lambda number: (number != 0, -np.count_nonzero(layers[number]))):
        labels[layers[number]] = number
    return labels
