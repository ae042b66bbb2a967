"""Reading the ordinary pictures, through Pillow."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from dclfw.data.files import row_copies
from dclfw.data.files.parts import Box
from dclfw.data.files.raster import Header, Raster

Conversion = Callable[[Image.Image], Raster]

_TURNING_ORIENTATIONS = (2, 3, 4, 5, 6, 7, 8)  # values of the EXIF tag
_MOST_PIXELS_FOR_A_COPY = 2**27


def header(path: Path) -> Header:
    """Return what a picture says of its first frame."""
    with Image.open(path) as file:
        dtype = np.dtype(np.float32 if has_more_than_8_bits(file) else np.uint8)
        return Header({"": upright_size(file)}, dtype=dtype, orientation=_orientation(file))


def read(path: Path, page: int, box: Box | None, convert: Conversion) -> Raster:
    """Return a box of one page of a picture, or all of the page."""

    @cache
    def whole() -> Raster:
        with _opened(path, page) as file:
            return convert(file)

    if box is None:
        return whole()
    with _opened(path, page) as file:
        width, height = size = upright_size(file)
    if not row_copies.is_worth_it(*size):
        return whole()._replace(numbers=whole().numbers[:, box.rows, box.cols])
    if width * height > _MOST_PIXELS_FOR_A_COPY:
        raise ValueError(f"{width} x {height} is over {_MOST_PIXELS_FOR_A_COPY} pixels, so save it as a tiled TIFF")
    key = f"{page} {convert.__name__}"
    numbers = row_copies.window(path, key, size, lambda rows: whole().numbers[:, rows.rows], box)
    return _description(path, page, convert, path.stat().st_mtime_ns)._replace(numbers=numbers)


def raster_of(file: Image.Image) -> Raster:
    """Return a picture upright: in RGB with any alpha, or in gray if it has more than 8 bits."""
    image = upright(file)
    if has_more_than_8_bits(image):  # Pillow's own conversion would clip these to white
        gray = np.array(image)
        if image.mode == "I" and 0 <= gray.min() <= gray.max() < 2**16:  # Pillow holds a 16-bit PGM in 32 bits
            gray = gray.astype(np.uint16)
        return Raster(gray[None])
    mode = "RGBA" if image.has_transparency_data else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    return Raster(np.moveaxis(np.array(image), -1, 0), extra=mode.count("A"))


def own_numbers_of(file: Image.Image) -> Raster:
    """Return a picture upright, with the numbers that it stores and with any palette."""
    picture = upright(file)
    numbers = np.moveaxis(np.atleast_3d(np.array(picture)), -1, 0)
    palette = None
    if picture.mode in ("P", "PA"):
        listed = np.array(picture.getpalette() or (), np.uint8)
        palette = np.pad(listed, (0, 256 * 3 - len(listed))).reshape(256, 3)
    return Raster(numbers, extra=1 if len(numbers) in (2, 4) else 0, palette=palette)


def upright(image: Image.Image) -> Image.Image:
    """Return a picture turned by its EXIF tag. The given picture is not changed."""
    orientation = _orientation(image)
    if orientation not in _TURNING_ORIENTATIONS:
        return image
    # Pillow writes all tags anew as it turns a picture, and fails on a camera's malformed ones. So it gets only one.
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = int(orientation)
    turned = image.copy()
    turned.info["exif"] = exif.tobytes()
    ImageOps.exif_transpose(turned, in_place=True)
    return turned


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Return a picture's width and height after its EXIF rotation."""
    return (image.height, image.width) if _orientation(image) > 4 else image.size


def has_more_than_8_bits(image: Image.Image) -> bool:
    """Tell whether a picture is of wide integers or of floats."""
    return image.mode.startswith(("I", "F"))


@contextmanager
def _opened(path: Path, page: int) -> Iterator[Image.Image]:
    with Image.open(path) as file:
        if page:
            file.seek(page)
        yield file


@lru_cache(64)
def _description(path: Path, page: int, convert: Conversion, time: int) -> Raster:
    """Return a picture's alpha and palette, which Pillow gives only as it decodes."""
    with _opened(path, page) as file:
        return convert(file.crop((0, 0, 1, 1)))


def _orientation(image: Image.Image) -> int:
    """Return the value of a picture's EXIF orientation tag, in which 1 is upright."""
    if image.format == "TIFF":  # Pillow turns a TIFF by itself
        return 1
    if image.format == "PNG" and "exif" not in image.info:  # to look further, Pillow would decode the picture
        return _known(Image.Image.getexif(image))
    return _known(image.getexif())


def _known(exif: Image.Exif) -> int:
    orientation = exif.get(ExifTags.Base.Orientation)
    return int(orientation) if orientation in _TURNING_ORIENTATIONS else 1
