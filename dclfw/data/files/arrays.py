"""The readers of the files whose numbers Pillow would lose: .npy files, TIFFs, and PNGs in 16-bit color."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dclfw.data.files import formats, tiff
from dclfw.data.files.raster import Raster, channels_first

# A PNG's header has its width and height from byte 16, and then its bit depth and its color type.
_PNG_SIZE_OFFSET = 16
_PNG_DEPTH_OFFSET = 24
_PNG_16_BIT_COLOR = (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # RGB, gray with alpha, and RGBA


class Reader(NamedTuple):
    """The three functions of a path by which a format is read."""

    accepts: Callable[[Path], bool]
    """Tells whether the file is for this reader. If it is not, Pillow opens the file."""
    size: Callable[[Path], tuple[int, int]]
    """Gives the upright width and height, from the header alone."""
    read: Callable[[Path], Raster]
    """Gives the upright image."""


def _npy_size(path: Path) -> tuple[int, int]:
    _, height, width = channels_first(np.load(path, mmap_mode="r", allow_pickle=False)).shape
    return width, height


def _read_npy(path: Path) -> Raster:
    return Raster(channels_first(np.load(path, allow_pickle=False)))


def _is_png_in_16_bit_color(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(_PNG_DEPTH_OFFSET + 2)
    return header.startswith(b"\x89PNG") and header[_PNG_DEPTH_OFFSET:] in _PNG_16_BIT_COLOR


def _png_size(path: Path) -> tuple[int, int]:
    width, height = np.fromfile(path, ">u4", count=2, offset=_PNG_SIZE_OFFSET).tolist()
    return width, height


def _read_png(path: Path) -> Raster:
    import imagecodecs  # which few runs need

    numbers = np.moveaxis(imagecodecs.png_decode(path.read_bytes()), -1, 0)
    return Raster(numbers, extra=1 if len(numbers) in (2, 4) else 0)


READERS = {
    ".npy": Reader(lambda path: True, _npy_size, _read_npy),
    ".png": Reader(_is_png_in_16_bit_color, _png_size, _read_png),
    **dict.fromkeys(formats.TIFF, Reader(tiff.accepts, tiff.size, tiff.read)),
}
"""The reader for each ending."""


def reader_for(path: Path) -> Reader | None:
    """Return a file's reader, or None if the file is a picture whose colors Pillow has to work out."""
    reader = READERS.get(path.suffix.lower())
    if reader is not None and reader.accepts(path):
        return reader
    return None


def is_array(path: Path) -> bool:
    """Tell whether one of the readers here reads a file, and not Pillow."""
    return reader_for(path) is not None
