"""Reading a mask's numbers as its file holds them, before they are taken for classes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from dclfw.base.errors import UserError
from dclfw.data.files import arrays, decode, formats

WHITE = 255
WHITE_IN_16_BITS = 2**16 - 1
_LARGEST_NUMBER = 1e30  # GDAL's marks for no data lie beyond it


class StoredMask(NamedTuple):
    """A mask as its file holds it."""

    path: Path
    numbers: np.ndarray
    """(H, W), or (H, W, 3) for a picture in color. A negative number is an unlabelled pixel."""
    palette: np.ndarray | None = None
    """(256, 3), the color of each number, if the file has a palette."""

    @property
    def is_lossy(self) -> bool:
        """Whether compression may have changed the numbers."""
        return formats.is_lossy(self.path.name)

    @property
    def is_gray_gif(self) -> bool:
        """Whether the mask is a GIF of grays, whose palette indices differ from the gray levels that they show."""
        if self.path.suffix.lower() != ".gif":
            return False
        return all(red == green == blue for red, green, blue in self.used_colors().values())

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
    """Read a mask file. NaN, the largest number of a wide type, and most declared marks for no data become -1."""
    numbers, palette, nodata = _read_file(path)
    if numbers.shape[-1] in (2, 4):
        numbers = _without_alpha(numbers)
    if numbers.dtype == np.uint16 and np.isin(numbers, (0, WHITE_IN_16_BITS)).all():
        numbers = (numbers >> 8).astype(np.uint8)  # black and white
    # GDAL's tools often declare 0, which is a class all the same. What 255 means is for `ignore_index` to say.
    if nodata and nodata != WHITE:
        numbers = np.where(numbers == nodata, -1.0, numbers)
    if numbers.shape[-1] not in (1, 3):
        raise UserError(f"{path} has {numbers.shape[-1]} channels. Save a mask as one channel of class indices.")
    numbers = _as_integers(numbers, path)
    return StoredMask(path, numbers[..., 0] if numbers.shape[-1] == 1 else numbers, palette)


def _read_file(path: Path) -> tuple[np.ndarray, np.ndarray | None, float | None]:
    """Return a file's numbers (H, W, C), its palette if it has one, and any mark that it declares for no data."""
    with decode.blaming(path):
        is_array = arrays.is_array(path)
    if is_array:
        raster = decode.read_raster(path)
        return np.moveaxis(raster.numbers, 0, -1), None, raster.nodata
    with decode.opened(path) as file:
        picture = decode.upright(file)
        numbers = np.atleast_3d(np.array(picture))
        if picture.mode not in ("P", "PA"):
            return numbers, None, None
        listed = np.array(picture.getpalette() or (), np.uint8)
        palette = np.pad(listed, (0, 256 * 3 - len(listed))).reshape(256, 3)
        return numbers, palette, None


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
