"""An image as the numbers that its file stores. The reader of every format gives this type."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dclfw.data.files.parts import Box

_MOST_CHANNELS_FIRST = 16
_FLIPPED_AXES = {2: (-1,), 3: (-2, -1), 4: (-2,), 6: (-1,), 7: (-2, -1), 8: (-2,)}  # by the orientation


class Raster(NamedTuple):
    """An upright image as it is stored."""

    numbers: np.ndarray
    """(C, H, W), of the file's own type."""
    extra: int = 0
    """How many of the last channels are alpha."""
    nodata: float | None = None
    """The number that the file declares to mark pixels without data."""
    premultiplied: bool = False
    """Whether the colors are stored multiplied by alpha."""
    inverted: bool = False
    """Whether the file says that 0 is white."""
    has_band_after_rgb: bool = False
    """Whether the file calls three bands RGB, and has a fourth that is no alpha."""
    palette: np.ndarray | None = None
    """(256, 3), the color of each number, if the file has a palette."""


class Header(NamedTuple):
    """What a file says of its images."""

    planes: Mapping[str, tuple[int, int]]
    """The upright width and height of each image, by its name. The name of a file's only image is empty."""
    pages: Mapping[str, tuple[int, int]] = MappingProxyType({})
    """The same if each channel that is stored apart is taken as an image. Empty if there are no such channels."""
    bands: int = 3
    dtype: np.dtype = np.dtype(np.uint8)
    is_bare: bool = False
    """Whether the file does not say which of ``planes`` and ``pages`` is meant."""
    orientation: int = 1
    """The value of its EXIF tag, in which 1 is upright."""

    def size(self, plane: str = "") -> tuple[int, int]:
        """Return the size of one image. Without a name, that of the first."""
        if not self.planes:
            raise ValueError("it holds only further channels of the images in other files")
        if not plane:
            return next(iter(self.planes.values()))
        size = self.planes.get(plane) or self.pages.get(plane)
        if size is None:
            raise ValueError(f"it no longer has the plane {plane}")
        return size


def turned(numbers: np.ndarray, orientation: int) -> np.ndarray:
    """Return stored numbers (..., H, W) upright, given the value of their EXIF tag."""
    if orientation > 4:
        numbers = numbers.swapaxes(-2, -1)
    return np.flip(numbers, _FLIPPED_AXES.get(orientation, ()))


def stored_box(box: Box, upright_size: tuple[int, int], orientation: int) -> Box:
    """Return the stored rows and columns that :func:`turned` makes a box of the upright image from."""
    spans = list(box)
    for axis in _FLIPPED_AXES.get(orientation, ()):
        length = upright_size[::-1][axis]
        spans[axis] = slice(length - spans[axis].stop, length - spans[axis].start)
    return Box(*spans[::-1]) if orientation > 4 else Box(*spans)


def has_channels_last(shape: Sequence[int]) -> bool:
    """Tell whether an array of three axes is (H, W, C), if it is one image."""
    first, second, last = shape
    return not _are_channels_first(shape) and (last < min(first, second) or first == second != last)


def may_be_a_stack(shape: Sequence[int]) -> bool:
    """Tell whether the first of three axes may count planes. An image is not as narrow as a few channels are."""
    return shape[0] > 1 and not (has_channels_last(shape) and shape[-1] <= _MOST_CHANNELS_FIRST)


def _are_channels_first(shape: Sequence[int]) -> bool:
    first, second, last = shape
    return first < last and (first <= _MOST_CHANNELS_FIRST or first < second)


def channels_first(numbers: np.ndarray) -> np.ndarray:
    """Return an array of (H, W), (H, W, C) or (C, H, W) as (C, H, W)."""
    shape = numbers.shape
    if numbers.dtype.kind not in "buif":
        raise ValueError(f"it holds {numbers.dtype}, not real numbers")
    if len(shape) not in (2, 3) or not all(shape):
        raise ValueError(f"its shape is {shape}, and an image's is (H, W), (H, W, C) or (C, H, W)")
    if len(shape) == 2:
        return numbers[None]
    return numbers if _are_channels_first(shape) else np.moveaxis(numbers, -1, 0)


def white_of(dtype: np.dtype) -> float:
    """Return the number that a type has for white."""
    if dtype.kind in "bf":
        return 1
    if dtype.itemsize > 2:  # Python's default integers in practice hold 8-bit values
        return 255
    return np.iinfo(dtype).max


def as_tensor(numbers: np.ndarray) -> Tensor:
    """Return uint8 numbers as uint8, and any other numbers as float32."""
    if numbers.dtype != np.uint8:
        with np.errstate(over="ignore"):  # float64's marks for no data become infinite
            numbers = numbers.astype(np.float32, copy=False)
    if min(numbers.strides) < 0 or not numbers.flags.writeable:  # torch shares neither flipped nor read-only memory
        numbers = numbers.copy()
    return torch.from_numpy(numbers)
