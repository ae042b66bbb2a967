"""An image as the numbers that its file stores. The reader of every format gives this type."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_MOST_CHANNELS_FIRST = 16


class Raster(NamedTuple):
    """An upright image as it is stored."""

    numbers: np.ndarray
    """(C, H, W), of the file's own type."""
    extra: int = 0
    """How many of the last channels are alpha. A fourth channel after RGB counts as alpha too."""
    nodata: float | None = None
    """The number that the file declares to mark pixels without data."""
    premultiplied: bool = False
    """Whether the colors are stored multiplied by alpha."""
    inverted: bool = False
    """Whether the file says that 0 is white."""
    has_more: bool = False
    """Whether the file has further pages or planes, which are not read."""


def channels_first(numbers: np.ndarray) -> np.ndarray:
    """Return an array of (H, W), (H, W, C) or (C, H, W) as (C, H, W)."""
    shape = numbers.shape
    if numbers.dtype.kind not in "buif":
        raise ValueError(f"it holds {numbers.dtype}, not real numbers")
    if len(shape) not in (2, 3) or not all(shape):
        raise ValueError(f"its shape is {shape}, and an image's is (H, W), (H, W, C) or (C, H, W)")
    if len(shape) == 2:
        return numbers[None]
    first, second, last = shape
    are_channels_first = first < last and (first <= _MOST_CHANNELS_FIRST or first < second)
    return numbers if are_channels_first else np.moveaxis(numbers, -1, 0)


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
