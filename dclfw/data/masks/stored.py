"""Reading a mask's numbers as its file holds them, before they are taken for classes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from dclfw.base.errors import UserError
from dclfw.data.files import decode, formats, parts

WHITE = 255
WHITE_IN_16_BITS = 2**16 - 1
_LARGEST_NUMBER = 1e30  # GDAL's marks for no data lie beyond it


class StoredMask(NamedTuple):
    """A mask as its file holds it."""

    path: Path
    numbers: np.ndarray
    """(H, W), or (H, W, C) for colors or for a channel per class. A negative number is an unlabelled pixel."""
    palette: np.ndarray | None = None
    """(256, 3), the color of each number, if the file has a palette."""

    @property
    def is_lossy(self) -> bool:
        """Whether compression may have changed the numbers."""
        return formats.is_lossy(parts.file_of(self.path).name)

    @property
    def is_gray_gif(self) -> bool:
        """Whether the mask is a GIF of grays, whose palette indices differ from the gray levels that they show."""
        if self.path.suffix.lower() != ".gif":
            return False
        return all(red == green == blue for red, green, blue in self.used_colors().values())

    @property
    def has_channel_per_class(self) -> bool:
        """Whether each channel says where one class is. A picture of pure colors is not taken so."""
        if self.numbers.ndim == 2 or not _are_binary(self.numbers):
            return False
        return self.numbers.shape[-1] != 3 or bool(self.numbers.max() == 1 and np.ptp(self.numbers, axis=-1).any())

    def colors(self) -> np.ndarray:
        """Return the picture in RGB (H, W, 3)."""
        if self.palette is not None:
            return self.palette[self.numbers]
        if self.numbers.ndim == 3:
            return self.numbers
        return self.numbers[..., None].repeat(3, axis=-1)

    def used_colors(self) -> dict[int, tuple[int, ...]]:
        """Return the color of each palette entry that a pixel has."""
        if self.palette is None:
            return {}
        used = np.flatnonzero(np.bincount(self.numbers.ravel()))
        return {int(number): tuple(self.palette[number].tolist()) for number in used}


def read_stored(path: Path) -> StoredMask:
    """Read a mask. NaN, the largest number of a wide type, and most declared marks for no data become -1."""
    raster = decode.read_own_numbers(path)
    numbers = np.moveaxis(raster.numbers, 0, -1)
    is_array = formats.may_have_parts(parts.file_of(path).name)
    if numbers.shape[-1] in (2, 4) and not (is_array and _are_classes(numbers, raster.extra)):
        numbers = _without_alpha(numbers)
    if numbers.dtype == np.uint16 and ((numbers == 0) | (numbers == WHITE_IN_16_BITS)).all():
        numbers = (numbers >> 8).astype(np.uint8)  # black and white
    # GDAL's tools often declare 0, which is a class all the same. What 255 means is for `ignore_index` to say.
    if raster.nodata and raster.nodata != WHITE:
        numbers = np.where(numbers == raster.nodata, -1.0, numbers)
    if numbers.shape[-1] not in (1, 3) and not _are_binary(numbers):
        raise UserError(
            f"{path} has {numbers.shape[-1]} channels. Save a mask as one channel of class indices, or as a channel of "
            "0 and 1 for each class."
        )
    numbers = _as_integers(numbers, path)
    return StoredMask(path, numbers[..., 0] if numbers.shape[-1] == 1 else numbers, raster.palette)


def _are_binary(numbers: np.ndarray) -> bool:
    return bool(((numbers == 0) | (numbers == numbers.max())).all())


def _are_classes(numbers: np.ndarray, alpha: int) -> bool:
    """Tell whether the channels (H, W, C) are of classes. tifffile calls the last of any four channels alpha."""
    is_opaque_gray = numbers[..., -1].min() > 1 and not np.ptp(numbers[..., :-1], axis=-1).any()
    if is_opaque_gray:
        return False
    return _are_binary(numbers) and (not alpha or numbers.max() <= 1 or np.count_nonzero(numbers, axis=-1).max() == 1)


def _without_alpha(numbers: np.ndarray) -> np.ndarray:
    """Drop the last channel of (H, W, C). If a brush has left its strokes there alone, keep only that channel."""
    colors = numbers[..., :-1]
    alpha = numbers[..., -1:]
    is_drawn_in_alpha = not alpha.all() and not np.ptp(colors, axis=(0, 1)).any()
    return alpha if is_drawn_in_alpha else colors


def _as_integers(numbers: np.ndarray, path: Path) -> np.ndarray:
    """Return unsigned bytes as uint8, and all other numbers as int64 with -1 for no data."""
    if numbers.dtype.kind == "f":
        numbers = np.where(np.abs(numbers) < _LARGEST_NUMBER, numbers, -1)
        if (numbers % 1)[numbers > 0].any():
            raise UserError(f"{path} holds fractions, and not whole class indices. Round or threshold it.")
        return numbers.astype(np.int64)
    if numbers.itemsize > 1:
        return np.where(numbers == np.iinfo(numbers.dtype).max, -1, numbers.astype(np.int64))
    return numbers.astype(np.int64 if numbers.dtype.kind == "i" else np.uint8, copy=False)
