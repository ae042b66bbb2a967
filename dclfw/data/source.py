"""``ImageSource``, the interface by which all other code gets images and labels, wherever they are stored."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple, Self

from torch import Tensor, uint8

from dclfw.base.errors import UnreadableImageError, UserError
from dclfw.storage.cache import digest

# A checksum reads so many evenly spaced blocks, which cover a small file whole.
_BLOCKS = 4
_BLOCK_BYTES = 2**14


class Picture(NamedTuple):
    """An image that may be cheaper to decode at a smaller size."""

    size: tuple[int, int]
    """The image's full width and height."""
    decode: Callable[[float], Tensor]
    """Gives the whole image (C, H, W), with its sides divided by at most this factor. It can be called once."""

    @classmethod
    def of(cls, image: Tensor) -> "Picture":
        """Wrap an image (C, H, W) that is already decoded."""
        return cls((image.shape[2], image.shape[1]), lambda shrink: image)


class ImageSource:
    """A set of images, with or without a label for every pixel."""

    labelled: bool = False
    """Whether :meth:`labels` can be called."""

    class_names: Mapping[int, str] = MappingProxyType({})
    """The names of the labels' classes, as far as they are known."""

    def __len__(self) -> int:
        raise NotImplementedError

    def at_visit(self, seed: int, visit: int) -> Self:
        """Return the source for one use of an image. Only a source that makes random draws overrides this method."""
        return self

    def file_of(self, index: int) -> Path | None:
        """Return the path that names an image in messages and in the cache, if the images come from files."""
        return None

    def how_read(self) -> str:
        """Return a text that changes with the way in which the files are turned into pixels."""
        return ""

    def image(self, index: int) -> Tensor:
        """Return an image (C, H, W): uint8, or floating point with 0 for black and 1 for white."""
        raise NotImplementedError

    def picture(self, index: int) -> Picture:
        """Return an image for a reader that can do with fewer pixels. Pixels without data may be NaN."""
        return Picture.of(self.image(index))

    def labels(self, index: int) -> Tensor:
        """Return an image's labels (H, W), as integers: each pixel's class, or -1 where the pixel is to be ignored."""
        raise NotImplementedError


class TensorSource(ImageSource):
    """Images that are in memory: (N, C, H, W), and optionally labels (N, H, W)."""

    def __init__(self, images: Tensor, labels: Tensor | None = None) -> None:
        self._images = images
        self._labels = labels
        self.labelled = labels is not None

    def __len__(self) -> int:
        return len(self._images)

    def image(self, index: int) -> Tensor:
        return self._images[index]

    def labels(self, index: int) -> Tensor:
        assert self._labels is not None
        return self._labels[index]


class Splits(NamedTuple):
    """Training images, and held-out images to measure on."""

    train: ImageSource
    val: ImageSource


def as_float(images: Tensor) -> Tensor:
    """Return a source's pixels in floating point, with 1 for white."""
    return images.float().div_(255) if images.dtype == uint8 else images


def name_of(source: ImageSource, index: int) -> str:
    """Return what an image is called in a message."""
    file = source.file_of(index)
    return f"image {index}" if file is None else str(file)


def checksum_of(file: Path) -> int:
    """Return a checksum of a few blocks of a file, which is cheap enough to take at each use of the file."""
    size = file.stat().st_size
    checksum = 0
    with file.open("rb", buffering=0) as opened:
        for start in range(0, size, max(_BLOCK_BYTES, math.ceil(size / _BLOCKS))):
            opened.seek(start)
            checksum = zlib.crc32(opened.read(_BLOCK_BYTES), checksum)
    return checksum


def file_state(file: Path) -> str:
    """Return a text that changes when a file is written, or swapped with another of the same size and time."""
    status = file.stat()
    return f"{status.st_size} {status.st_mtime_ns} {checksum_of(file)}"


def identity_of(source: ImageSource, index: int) -> str:
    """Return a digest of an image's path and its file's state, or of its pixels if the image has no file."""
    file = source.file_of(index)
    if file is not None and file.is_file():
        try:
            return digest([f"{file.resolve()} {file_state(file)} {source.how_read()}"])
        except OSError:
            return "unreadable"
    try:
        image = source.image(index)
    except UnreadableImageError:
        return "unreadable"
    return digest([str(image.shape), image.numpy().tobytes()])


def has_same_shape(size: Sequence[int], other: Sequence[int]) -> bool:
    """Tell whether the sides of two pictures are in the same ratio, but for rounding."""
    (small_width, small_height), (large_width, large_height) = sorted((tuple(size), tuple(other)))
    rounding = large_width + large_height  # what one pixel more or less in the smaller picture can change below
    return abs(small_width * large_height - small_height * large_width) <= rounding


def check_same_shape(size: Sequence[int], name: object, image_size: Sequence[int], image: object) -> None:
    """Refuse a picture, such as a depth map, whose sides are not in the ratio of its image's.

    Args:
        size: The picture's width and height.
        name: What the message calls the picture.
        image_size: The image's width and height.
        image: What the message calls the image.
    """
    if not has_same_shape(size, image_size):
        raise UserError(
            f"{name} is {size[0]} x {size[1]}, but {image} is {image_size[0]} x {image_size[1]}. It must show the same "
            "area, so it may have another resolution but not another shape."
        )
