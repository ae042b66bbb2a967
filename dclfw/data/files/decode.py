"""Image and mask files to tensors."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor

from dclfw.base.errors import UnreadableImageError, UserError, log
from dclfw.core.pixel_values import Values, filled, for_model, without_nodata
from dclfw.data.files import arrays
from dclfw.data.files.arrays import Raster
from dclfw.data.source import Picture

JPEG = (".jpg", ".jpeg", ".jfif", ".mpo")
EXTENSIONS = frozenset({*JPEG, ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm", ".npy"})

MAX_PIXELS = 2**26
"""Larger images are refused from their header: this many take 200 MB in each loader worker."""

_MOST_CLIPPED = 0.05  # of an image's numbers, before the user is told
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Reading(NamedTuple):
    """How a set's files become images."""

    channels: int | None = 3
    """How many channels they have. Gray and RGB are converted into each other. None keeps each file's own."""
    values: Values = Values()
    shown: tuple[int, Sequence[int] | None] | None = None
    """The channels of a model that they are then fitted to, and the bands that it gets if it is RGB."""

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "Reading":
        """Rebuild what :meth:`record` gave."""
        return cls(record["channels"], Values.of(record["values"]), record["shown"])

    def record(self) -> dict[str, Any]:
        """Return the reading as plain data."""
        return {**self._asdict(), "values": self.values.record()}

    def image(self, raster: Raster, name: Path | str) -> Tensor:
        """Return (C, H, W): uint8, or float32 from 0 to 1 with NaN where there is no data."""
        image, white = numbers_of(raster, self.channels, self.values.nodata), arrays.white_of(raster.numbers.dtype)
        if self.channels not in (None, len(image)) and {len(image), self.channels} != {1, 3}:
            raise UserError(
                f"{name} has {len(image)} channel(s), but {self.channels} are wanted. All images need as many as "
                "--data.channels and the model have."
            )
        if self.values.range and (raster.numbers.dtype != np.uint8 or self.values.eight_bit):
            image = self._clipped(self.values.scaled(image.float()), name)
        elif image.is_floating_point():
            image = self._clipped(image / white, name)
        image = 1 - image if raster.inverted else image
        return self.fitted(image)

    def fitted(self, image: Tensor) -> Tensor:
        """Convert an image's channels to those that are wanted."""
        image = image.expand(3, -1, -1) if (len(image), self.channels) == (1, 3) else image
        image = for_model(image, self.channels or len(image))
        return for_model(image, *self.shown) if self.shown else image

    def _clipped(self, image: Tensor, name: Path | str) -> Tensor:
        clipped = image.clamp(0, 1)
        if (share := float(((image - clipped).abs() > 0).float().mean())) > _MOST_CLIPPED and not _told(self.values):
            log.warning(
                "%.0f%% of %s lies outside the value range (%s), and is clipped to it. Other images may be too. "
                "Give a wider --data.value_range [LOW,HIGH].",
                *(100 * share, name, self.values),
            )
            _told(self.values).append(name)
        return clipped


def read_image(path: Path) -> Tensor:
    """Read one file by itself, as (C, H, W): uint8, or float32 in which an integer type's largest value is 1.

    A picture is RGB. An array (.npy, or a TIFF that is not gray or RGB) has its own channels.
    """
    image = filled(unscaled(read_raster(path)))
    return image.expand(3, -1, -1) if len(image) == 1 and path.suffix.lower() != ".npy" else image


def read_raster(path: Path) -> Raster:
    """Read the numbers of a file's first frame."""
    with blaming(path):
        if arrays.is_array(path):
            _check_pixels(*arrays.array_size(path))
            return arrays.read_raster(path)
    with opened(path) as file:
        return raster_of(file)


def open_image(path: Path, content: bytes | None = None, reading: Reading | None = None) -> Picture:
    """Put off reading until the size that is needed is known. A JPEG can shrink by 2, 4 or 8 as it decodes.

    With ``content``, the image is a picture with those bytes, and ``path`` is only its name.
    """
    own = reading or Reading()
    if content is None and path.suffix.lower() not in JPEG:
        return Picture.of(own.image(read_raster(path), path))
    with blaming(path):
        file = Image.open(io.BytesIO(path.read_bytes() if content is None else content))
        _check_pixels(*file.size)
        size = _size(file)

    def decode(shrink: float) -> Tensor:
        with blaming(path):
            if factor := next((factor for factor in (8, 4, 2) if factor <= min(shrink, *size)), None):
                file.draft(None, (file.width // factor, file.height // factor))
            raster = raster_of(file)
        return own.image(raster, path)

    return Picture(size, decode)


def unscaled(raster: Raster) -> Tensor:
    """Return a raster by the range of its number type, without clipping, and with NaN for no data."""
    image = numbers_of(raster, None)
    return image / arrays.white_of(raster.numbers.dtype) if image.is_floating_point() else image


def numbers_of(raster: Raster, channels: int | None, nodata: float | None = None) -> Tensor:
    """Return a raster's numbers, with NaN for no data. Alpha is dropped, unless ``channels`` counts it."""
    image = arrays.as_tensor(raster.numbers)
    if raster.extra and channels != len(image):
        image, alpha = image[: -raster.extra], image[-1:]
        if raster.premultiplied and image.is_floating_point():
            white = arrays.white_of(raster.numbers.dtype)
            image = torch.where(alpha > 0, image * white / alpha, 0).clamp(max=white)
    if not image.is_floating_point() and raster.nodata is None and nodata is None:
        return image
    marked = without_nodata(image.float(), raster.nodata, nodata, eight_bit=not image.is_floating_point())
    return marked if image.is_floating_point() or marked.sum().isnan() else image


def raster_of(file: Image.Image) -> Raster:
    """Return a picture upright: in RGB with any alpha, or in gray if it has more than 8 bits."""
    image = upright(file)
    if image.mode.startswith("I") or image.mode == "F":  # Pillow's own conversion would clip these to white
        gray = np.array(image)
        is_16_bit = image.mode == "I" and 0 <= gray.min() <= gray.max() < 2**16  # as it holds a 16-bit PGM
        return Raster(gray.astype(np.uint16)[None] if is_16_bit else gray[None])
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return Raster(np.moveaxis(np.array(image if image.mode == mode else image.convert(mode)), -1, 0), len(mode) - 3)


def is_plain(path: Path) -> bool:
    """Tell from its header whether a file is an ordinary picture of 8 bits."""
    if path.suffix.lower() in JPEG:
        return True
    with blaming(path):
        if arrays.is_array(path):
            return False
    with opened(path) as file:
        return not file.mode.startswith(("I", "F"))


def upright_size(path: Path) -> tuple[int, int]:
    """Return the width and height after EXIF rotation."""
    with blaming(path):
        if arrays.is_array(path):
            return arrays.array_size(path)
    with opened(path) as file:
        return _size(file)


def check_size(path: Path, size: tuple[int, int], origin: Path) -> None:
    """Refuse an image that is not as wide and high as its annotation in ``origin`` says."""
    if (found := upright_size(path)) != size:
        raise UserError(
            f"{path} is {found[0]} x {found[1]} when upright, but {origin} describes it as {size[0]} x {size[1]}. "
            "Its labels would be misplaced: use the image that was annotated, or correct the annotation."
        )


def upright(image: Image.Image) -> Image.Image:
    """Turn a picture by its EXIF tag."""
    turn = _UPRIGHT.get(_orientation(image))
    return image if turn is None else image.transpose(turn)


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Open a picture. Any error in the block is blamed on the file."""
    with blaming(path), Image.open(path) as file:
        _check_pixels(*file.size)
        yield file


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn any error in the block into one that names the file as unreadable."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of odd metadata
            yield
    except MemoryError:
        raise
    except Exception as error:  # decoders answer a damaged file with errors of any type
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        reason = "it is in no known format" if isinstance(error, Image.UnidentifiedImageError) else reason
        raise UnreadableImageError(f"Cannot read the image {path}: {reason}. Repair or remove the file.") from error


@cache
def _told(values: Values) -> list[Path | str]:
    """Return the images that this process has said to be clipped by a range."""
    return []


def _size(file: Image.Image) -> tuple[int, int]:
    return (file.height, file.width) if _orientation(file) in (5, 6, 7, 8) else file.size


def _check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is over the limit of {MAX_PIXELS} pixels, so cut it into tiles")


def _orientation(image: Image.Image) -> int:
    # Pillow turns a TIFF by itself.
    return 1 if image.format == "TIFF" else image.getexif().get(ExifTags.Base.Orientation, 1)
