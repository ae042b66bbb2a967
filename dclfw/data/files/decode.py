"""Decoding one image into a tensor: first into a ``Raster``, and then by the set's ``Reading`` into pixels.

A path here is that of a file, or that of one of its ``parts``.
"""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from dclfw.base.errors import UnreadableImageError, UserError
from dclfw.data.files import arrays, formats, parts, pictures, tiff
from dclfw.data.files.parts import Box
from dclfw.data.files.raster import Header, Raster
from dclfw.data.files.reading import Reading
from dclfw.data.files.row_copies import CopyError
from dclfw.data.source import Picture

MAX_PIXELS = 2**26
"""No larger image is read whole: this many pixels take 200 MB in each loader worker."""
MAX_RASTER_PIXELS = 2**32
"""A larger raster is refused from its header, and is not read in windows either."""

_MOST_WHOLE_BYTES = 2**28  # of a raster's pixels, as a model gets them
_JPEG_SHRINK_FACTORS = (8, 4, 2)
_SAMPLED_WINDOWS = 6  # along each side of a large raster
_SAMPLED_SIDE = 128


def open_image(path: Path, content: bytes | None = None, reading: Reading | None = None) -> Picture:
    """Open an image. A JPEG is decoded only once the size that is needed is known, as it can shrink while it decodes.

    Args:
        path: The image's path. With ``content``, it is only the image's name.
        content: The bytes of a picture that is not a file of its own.
        reading: How the image's numbers become pixels. By default, as those of an ordinary RGB picture.
    """
    reading = reading or Reading()
    if content is None and not formats.is_lossy(path.name):
        return Picture.of(reading.image(read_raster(path), path))
    with blaming(path):
        file = Image.open(io.BytesIO(path.read_bytes() if content is None else content))
        _check_pixels(*file.size)
        size = pictures.upright_size(file)

    def decode(shrink: float) -> Tensor:
        factors = [factor for factor in _JPEG_SHRINK_FACTORS if factor <= min(shrink, *size)]
        with blaming(path):
            if factors:
                file.draft(None, (file.width // max(factors), file.height // max(factors)))
            raster = pictures.raster_of(file)
        return reading.image(raster, path)

    return Picture(size, decode)


def read_raster(path: Path, box: Box | None = None) -> Raster:
    """Return the numbers of an image or of a box in it, with a palette's colors. A stack gives its first plane."""
    raster = _read(path, box, pictures.raster_of)
    if raster.palette is None:
        return raster
    return Raster(np.moveaxis(raster.palette[raster.numbers[0]], -1, 0))


def read_own_numbers(path: Path) -> Raster:
    """Return the numbers that a mask or a map stores, which are neither made RGB nor looked up in a palette."""
    return _read(path, None, pictures.own_numbers_of)


def read_sample(path: Path) -> Raster:
    """Return an image's numbers, or a mosaic of small windows from all over a large one."""
    if not is_large(path):
        return read_raster(path)
    width, height = upright_size(path)
    rows, cols = (_sampled_spans(length) for length in (height, width))
    windows = [[read_raster(path, Box(row, col)) for col in cols] for row in rows]
    return windows[0][0]._replace(numbers=np.block([[window.numbers for window in row] for row in windows]))


def header_of(file: Path) -> Header:
    """Return what a file says of its images."""
    with blaming(file):
        reader = arrays.reader_for(file)
        if reader is not None:
            return reader.header(file)
        return tiff.header(file) if formats.is_tiff(file.name) and tiff.is_tiff(file) else pictures.header(file)


def upright_size(path: Path) -> tuple[int, int]:
    """Return an image's width and height after EXIF rotation, from its file's header."""
    file, part = parts.split(path)
    header = header_of(file)
    with blaming(path):
        width, height = header.size(part.plane)
    if part.cell is None:
        return width, height
    rows, cols = part.cell.box(width, height)
    return cols.stop - cols.start, rows.stop - rows.start


def is_large(path: Path) -> bool:
    """Tell whether an image is a TIFF or an array that is read in windows only."""
    file = parts.file_of(path)
    return formats.may_have_parts(file.name) and needs_windows(header_of(file), upright_size(path))


def needs_windows(header: Header, size: tuple[int, int]) -> bool:
    """Tell whether one of a file's images is too large to be read whole, but within the limit for windows."""
    pixels = size[0] * size[1]
    pixel_bytes = header.bands * (1 if header.dtype == np.uint8 else 4)
    return (pixels > MAX_PIXELS or pixels * pixel_bytes > _MOST_WHOLE_BYTES) and pixels <= MAX_RASTER_PIXELS


def is_plain(path: Path) -> bool:
    """Tell from its header whether a file is an ordinary picture of 8 bits."""
    file = parts.file_of(path)
    if formats.is_lossy(file.name):
        return True
    with blaming(path):
        if arrays.reader_for(file) is not None:
            return False
        with Image.open(file) as picture:
            return not pictures.has_more_than_8_bits(picture)


def check_size(path: Path, size: tuple[int, int], origin: Path) -> None:
    """Refuse an image that is not as wide and high as its annotation in the file ``origin`` says."""
    width, height = upright_size(path)
    if (width, height) != size:
        raise UserError(
            f"{path} is {width} x {height} when upright, but {origin} describes it as {size[0]} x {size[1]}. "
            "Its labels would be misplaced: use the image that was annotated, or correct the annotation."
        )


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn any error in the block into one that names the file as unreadable."""
    try:
        with warnings.catch_warnings(action="ignore"):  # decoders warn of odd metadata
            yield
    except (MemoryError, CopyError, UnreadableImageError):
        raise
    except Exception as error:  # decoders answer a damaged file with errors of any type
        raise UnreadableImageError(
            f"Cannot read the image {path}: {_reason(error)}. Repair or remove the file."
        ) from error


def _reason(error: Exception) -> str:
    if isinstance(error, Image.UnidentifiedImageError):
        return "it is in no known format"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error).rstrip(".")


def _read(path: Path, box: Box | None, convert: pictures.Conversion) -> Raster:
    file, part = parts.split(path)
    with blaming(path):
        width, height = header_of(file).size(part.plane)
        if part.cell is not None:
            assert box is None, "a window is read whole"
            box = part.cell.box(width, height)
        if box is None:
            _check_pixels(width, height)
        reader = arrays.reader_for(file)
        if reader is not None:
            return reader.read(file, part.plane, box)
        return pictures.read(file, tiff.page_of(file, part.plane) if part.plane else 0, box, convert)


def _sampled_spans(length: int) -> list[slice]:
    side = min(length, _SAMPLED_SIDE)
    count = min(_SAMPLED_WINDOWS, length // side)
    starts = [(2 * place + 1) * length // (2 * count) - side // 2 for place in range(count)]
    return [slice(start, start + side) for start in starts]


def _check_pixels(width: int, height: int) -> None:
    if width * height > MAX_RASTER_PIXELS:
        raise ValueError(f"{width} x {height} is over the limit of {MAX_RASTER_PIXELS} pixels, so cut it into tiles")
    if width * height > MAX_PIXELS:
        raise ValueError(
            f"{width} x {height} is over the limit of {MAX_PIXELS} pixels for an image that is read whole, so save "
            "it as a TIFF, which is read in windows"
        )
