"""The readers of the files whose numbers Pillow would lose: .npy files, TIFFs, and PNGs in 16-bit color."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dclfw.data.files import formats, tiff
from dclfw.data.files.parts import Box
from dclfw.data.files.raster import Header, Raster, channels_first, may_be_a_stack

# A PNG's header has its width and height from byte 16, and then its bit depth and its color type.
_PNG_SIZE_OFFSET = 16
_PNG_DEPTH_OFFSET = 24
_PNG_16_BIT_COLOR = (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # RGB, gray with alpha, and RGBA


class Reader(NamedTuple):
    """The three functions by which a format is read."""

    accepts: Callable[[Path], bool]
    """Tells whether the file is for this reader. If it is not, Pillow opens the file."""
    header: Callable[[Path], Header]
    """Tells which images the file holds, without reading them."""
    read: Callable[[Path, str, Box | None], Raster]
    """Gives a box of the upright image that has this name in the header. With None, all of the image."""


def _npy_header(path: Path) -> Header:
    stored = np.load(path, mmap_mode="r", allow_pickle=False)
    bands, height, width = channels_first(stored).shape
    is_bare = stored.ndim == 3 and may_be_a_stack(stored.shape)
    pages = {f"page{number:04d}": stored.shape[:0:-1] for number in range(len(stored))} if is_bare else {}
    return Header({"": (width, height)}, pages, bands, stored.dtype, is_bare)


def _read_npy(path: Path, name: str, box: Box | None) -> Raster:
    stored = np.load(path, mmap_mode="r", allow_pickle=False)
    numbers = channels_first(stored[int(name.removeprefix("page"))] if name else stored)
    return Raster(np.array(numbers if box is None else numbers[:, box.rows, box.cols]))


def _is_png_in_16_bit_color(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(_PNG_DEPTH_OFFSET + 2)
    return header.startswith(b"\x89PNG") and header[_PNG_DEPTH_OFFSET:] in _PNG_16_BIT_COLOR


def _png_header(path: Path) -> Header:
    width, height = np.fromfile(path, ">u4", count=2, offset=_PNG_SIZE_OFFSET).tolist()
    return Header({"": (width, height)}, dtype=np.dtype(np.uint16))


def _read_png(path: Path, name: str, box: Box | None) -> Raster:
    import imagecodecs  # which few runs need

    numbers = np.moveaxis(imagecodecs.png_decode(path.read_bytes()), -1, 0)
    return Raster(numbers if box is None else numbers[:, box.rows, box.cols], extra=1 if len(numbers) in (2, 4) else 0)


READERS = {
    ".npy": Reader(lambda path: True, _npy_header, _read_npy),
    ".png": Reader(_is_png_in_16_bit_color, _png_header, _read_png),
    **dict.fromkeys(formats.TIFF, Reader(tiff.accepts, tiff.header, tiff.read)),
}
"""The reader for each ending."""


def reader_for(path: Path) -> Reader | None:
    """Return a file's reader, or None if the file is a picture whose colors Pillow has to work out."""
    reader = READERS.get(path.suffix.lower())
    if reader is not None and reader.accepts(path):
        return reader
    return None
