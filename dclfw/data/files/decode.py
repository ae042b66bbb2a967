"""Decoding one image file into a tensor: first into a ``Raster``, and then by the set's ``Reading`` into pixels."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from dclfw.base.errors import UnreadableImageError, UserError, log
from dclfw.core.pixel_values import Values, for_model, without_nodata
from dclfw.data.files import arrays
from dclfw.data.files.formats import JPEG
from dclfw.data.files.raster import Raster, as_tensor, white_of
from dclfw.data.source import Picture

MAX_PIXELS = 2**26
"""Larger images are refused from their header: this many pixels take 200 MB in each loader worker."""

_MOST_CLIPPED = 0.05  # the share of an image's numbers that may be clipped without a warning
_FAR_OUTSIDE = 2  # times the range's span, which a bright scene of the same sensor does not reach
_JPEG_SHRINK_FACTORS = (8, 4, 2)
_TURNING_ORIENTATIONS = (2, 3, 4, 5, 6, 7, 8)  # values of the EXIF tag
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)

_warned_of_clipping: set[Values] = set()


class Reading(NamedTuple):
    """How a set's files become images.

    Its ``repr`` is part of the names of cached entries, so a change of its name or fields discards users' caches.
    """

    channels: int | None = 3
    """How many channels the images have. Gray and RGB are converted into each other. None keeps each file's own."""
    values: Values = Values()
    """What the files' numbers stand for."""
    shown: tuple[int, Sequence[int] | None] | None = None
    """If the images are then fitted to a model: the model's channels, and the bands that an RGB model gets."""

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "Reading":
        """Rebuild what :meth:`record` gave."""
        return cls(record["channels"], Values.of(record["values"]), record["shown"])

    def record(self) -> dict[str, Any]:
        """Return the reading as plain data."""
        return {**self._asdict(), "values": self.values.record()}

    def image(self, raster: Raster, name: Path | str) -> Tensor:
        """Return a raster's image (C, H, W): uint8, or float32 from 0 to 1 with NaN where there is no data."""
        image = numbers_of(raster, self.channels, self.values.nodata)
        if self.channels is not None and not can_convert(len(image), self.channels):
            raise UserError(
                f"{name} has {len(image)} channel(s), but {self.channels} are wanted. All images need as many as "
                "--data.channels and the model have."
            )
        if self.values.range and (raster.numbers.dtype != np.uint8 or self.values.eight_bit):
            image = self._clipped(self.values.scaled(image.float()), name)
        elif image.is_floating_point():
            image = self._clipped(image / white_of(raster.numbers.dtype), name)
        if raster.inverted:
            image = 1 - image
        return self.fitted(image)

    def fitted(self, image: Tensor) -> Tensor:
        """Convert the channels of an image (C, H, W) to the set's, and then to the model's."""
        if len(image) == 1 and self.channels == 3:
            image = image.expand(3, -1, -1)  # which takes no memory
        image = for_model(image, self.channels or len(image))
        return for_model(image, *self.shown) if self.shown else image

    def _clipped(self, image: Tensor, name: Path | str) -> Tensor:
        """Clip an image to 0 and 1. The first image that loses much by it is named in a warning.

        An image that is mostly far outside a measured range is in another one, and nothing of it would be left.
        """
        clipped = image.clamp(0, 1)
        excess = (image - clipped).abs()
        share = float((excess > 0).float().mean())
        is_measured = self.values.range and not self.values.eight_bit
        if is_measured and share > 0.5 and (excess > _FAR_OUTSIDE).float().mean() > 0.5:
            raise UnreadableImageError(
                f"Most of {name} lies far outside the value range ({self.values}). Save it as the other images are "
                "saved, or give a --data.value_range [LOW,HIGH] for all."
            )
        if share > _MOST_CLIPPED and self.values not in _warned_of_clipping:
            _warned_of_clipping.add(self.values)
            log.warning(
                "%.0f%% of %s lies outside the value range (%s), and is clipped to it. Other images may be too. "
                "Give a wider --data.value_range [LOW,HIGH].",
                100 * share,
                name,
                self.values,
            )
        return clipped


def can_convert(channels: int, wanted: int) -> bool:
    """Tell whether an image of so many channels can join a set of ``wanted`` channels. Gray and RGB can be mixed."""
    return channels == wanted or {channels, wanted} == {1, 3}


def open_image(path: Path, content: bytes | None = None, reading: Reading | None = None) -> Picture:
    """Open an image. A JPEG is decoded only once the size that is needed is known, as it can shrink while it decodes.

    Args:
        path: The image's file. With ``content``, it is only the image's name.
        content: The bytes of a picture that is not a file of its own.
        reading: How the image's numbers become pixels. By default, as those of an ordinary RGB picture.
    """
    reading = reading or Reading()
    if content is None and path.suffix.lower() not in JPEG:
        return Picture.of(reading.image(read_raster(path), path))
    with blaming(path):
        file = Image.open(io.BytesIO(path.read_bytes() if content is None else content))
        _check_pixels(*file.size)
        size = _upright_size_of(file)

    def decode(shrink: float) -> Tensor:
        factors = [factor for factor in _JPEG_SHRINK_FACTORS if factor <= min(shrink, *size)]
        with blaming(path):
            if factors:
                file.draft(None, (file.width // max(factors), file.height // max(factors)))
            raster = raster_of(file)
        return reading.image(raster, path)

    return Picture(size, decode)


def read_raster(path: Path) -> Raster:
    """Return the numbers of a file's first frame."""
    with blaming(path):
        reader = arrays.reader_for(path)
        if reader is not None:
            _check_pixels(*reader.size(path))
            return reader.read(path)
    with opened(path) as file:
        return raster_of(file)


def raster_of(file: Image.Image) -> Raster:
    """Return a Pillow picture upright: in RGB with any alpha, or in gray if it has more than 8 bits."""
    image = upright(file)
    if _has_more_than_8_bits(image):  # Pillow's own conversion would clip these to white
        gray = np.array(image)
        if image.mode == "I" and 0 <= gray.min() <= gray.max() < 2**16:  # Pillow holds a 16-bit PGM in 32 bits
            gray = gray.astype(np.uint16)
        return Raster(gray[None])
    mode = "RGBA" if image.has_transparency_data else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    return Raster(np.moveaxis(np.array(image), -1, 0), extra=mode.count("A"))


def numbers_of(raster: Raster, channels: int | None, nodata: float | None = None) -> Tensor:
    """Return a raster's numbers (C, H, W), with NaN for no data. Alpha is dropped, unless ``channels`` counts it."""
    image = as_tensor(raster.numbers)
    if raster.extra and channels != len(image):
        image = _without_alpha(image, raster)
    if image.is_floating_point():
        return without_nodata(image, raster.nodata, nodata)
    if raster.nodata is None and nodata is None:
        return image
    marked = without_nodata(image.float(), raster.nodata, nodata, eight_bit=True)
    return marked if marked.sum().isnan() else image  # an image that needs no NaN stays in 8 bits


def unscaled(raster: Raster) -> Tensor:
    """Return a raster's image (C, H, W) by the range of its number type, without clipping, and with NaN for no data."""
    image = numbers_of(raster, None)
    return image / white_of(raster.numbers.dtype) if image.is_floating_point() else image


def is_plain(path: Path) -> bool:
    """Tell from its header whether a file is an ordinary picture of 8 bits."""
    if path.suffix.lower() in JPEG:
        return True
    with blaming(path):
        if arrays.is_array(path):
            return False
    with opened(path) as file:
        return not _has_more_than_8_bits(file)


def upright_size(path: Path) -> tuple[int, int]:
    """Return a file's width and height after EXIF rotation, from its header."""
    with blaming(path):
        reader = arrays.reader_for(path)
        if reader is not None:
            return reader.size(path)
    with opened(path) as file:
        return _upright_size_of(file)


def check_size(path: Path, size: tuple[int, int], origin: Path) -> None:
    """Refuse an image that is not as wide and high as its annotation in the file ``origin`` says."""
    width, height = upright_size(path)
    if (width, height) != size:
        raise UserError(
            f"{path} is {width} x {height} when upright, but {origin} describes it as {size[0]} x {size[1]}. "
            "Its labels would be misplaced: use the image that was annotated, or correct the annotation."
        )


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


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Open a picture with Pillow. Any error in the block is blamed on the file."""
    with blaming(path), Image.open(path) as file:
        _check_pixels(*file.size)
        yield file


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn any error in the block into one that names the file as unreadable."""
    try:
        with warnings.catch_warnings(action="ignore"):  # decoders warn of odd metadata
            yield
    except MemoryError:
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


def _without_alpha(image: Tensor, raster: Raster) -> Tensor:
    """Return the color channels of a raster's image, as they were before any multiplication by alpha."""
    colors = image[: -raster.extra]
    if not (raster.premultiplied and image.is_floating_point()):
        return colors
    alpha = image[-1:]
    white = white_of(raster.numbers.dtype)
    return torch.where(alpha > 0, colors * white / alpha, 0).clamp(max=white)


def _has_more_than_8_bits(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _upright_size_of(image: Image.Image) -> tuple[int, int]:
    return (image.height, image.width) if _orientation(image) in _SIDEWAYS_ORIENTATIONS else image.size


def _orientation(image: Image.Image) -> int:
    """Return the value of a picture's EXIF orientation tag, in which 1 is upright."""
    if image.format == "TIFF":  # Pillow turns a TIFF by itself
        return 1
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is over the limit of {MAX_PIXELS} pixels, so cut it into tiles")
