"""Image and mask files to tensors."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor

from dclfw.data import arrays
from dclfw.data.color_map import ColorMap
from dclfw.data.source import Picture
from dclfw.errors import UnreadableImageError, UserError
from dclfw.geometry import IGNORE

_JPEG = (".jpg", ".jpeg", ".jfif", ".mpo")
EXTENSIONS = frozenset({*_JPEG, ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm", ".npy"})

MAX_PIXELS = 2**26
"""Larger images are refused from their header: this many take 200 MB in each loader worker."""

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_image(path: Path) -> Tensor:
    """The first frame, upright, as (C, H, W): uint8, or float32 from 0 to 1 if the file has more than 8 bits.

    A picture is RGB. An array (.npy, or a multi-channel TIFF) has its own channels.
    """
    with _blaming(path):
        if arrays.is_array(path):
            _check_pixels(*arrays.array_size(path))
            return arrays.read_array(path)
    with _opened(path) as file:
        return pixels_of(file)


def open_image(path: Path, content: bytes | None = None) -> Picture:
    """:func:`read_image`, put off until the size that is needed is known. A JPEG can shrink by 2, 4 or 8 as it decodes.

    With ``content``, the image is a picture with those bytes, and ``path`` is only its name.
    """
    if content is None and path.suffix.lower() not in _JPEG:
        return Picture.of(read_image(path))
    with _blaming(path):
        file = Image.open(io.BytesIO(path.read_bytes() if content is None else content))
        _check_pixels(*file.size)
        size = _size(file)

    def decode(shrink: float) -> Tensor:
        with _blaming(path):
            if factor := next((factor for factor in (8, 4, 2) if factor <= min(shrink, *size)), None):
                file.draft(None, (file.width // factor, file.height // factor))
            return pixels_of(file)

    return Picture(size, decode)


def with_channels(image: Tensor, channels: int, path: Path | str) -> Tensor:
    """``image`` as gray or RGB if that is wanted and it is the other. Any other count must be right as it is."""
    if len(image) == channels or (len(image), channels) == (1, 3):
        return image.expand(channels, -1, -1)
    if (len(image), channels) != (3, 1):
        raise UserError(f"{path} has {len(image)} channel(s), not {channels}. Set --data.channels {len(image)}.")
    gray = torch.tensordot(torch.tensor([[0.299, 0.587, 0.114]]), image.float(), 1)
    return gray.round().byte() if image.dtype == torch.uint8 else gray


def read_mask(path: Path, image_path: Path, ignore_index: int | None, colors: ColorMap | None = None) -> Tensor:
    """The class indices (H, W) of an image, with ``IGNORE`` for ``ignore_index``. It is drawn on the upright image.

    With ``colors``, any mask is read by its colors. Without, a palette is only decoration.
    """
    with _opened(path) as file:
        mask = np.array(_upright(file) if colors is None else _upright(file).convert("RGBA")).astype(np.int64)
    if colors is not None:
        mask = colors.decode(mask[..., :3], path)
    elif mask.ndim == 3:
        channels = mask[..., :3] if mask.shape[-1] > 2 else mask[..., :1]
        if (channels != channels[..., :1]).any():
            raise UserError(
                f"{path} is a color picture. Say which color is which class with --data.color_map FILE, "
                "or save class indices as a gray or palette PNG."
            )
        mask = mask[..., 0]
    width, height = upright_size(image_path)
    if mask.shape != (height, width):
        raise UserError(
            f"{path} is {mask.shape[1]} x {mask.shape[0]}, but its image {image_path} is {width} x {height}. "
            "A mask must have the size of its image."
        )
    return torch.from_numpy(np.where(mask == ignore_index, IGNORE, mask))


def upright_size(path: Path) -> tuple[int, int]:
    """Width and height after EXIF rotation."""
    with _blaming(path):
        if arrays.is_array(path):
            return arrays.array_size(path)
    with _opened(path) as file:
        return _size(file)


def check_size(path: Path, size: tuple[int, int], origin: Path) -> None:
    """Refuse an image that is not as wide and high as its annotation in ``origin`` says."""
    if (found := upright_size(path)) != size:
        raise UserError(
            f"{path} is {found[0]} x {found[1]} when upright, but {origin} describes it as {size[0]} x {size[1]}. "
            "Its labels would be misplaced: use the image that was annotated, or correct the annotation."
        )


def pixels_of(file: Image.Image) -> Tensor:
    """Return a picture upright and in RGB, as :func:`read_image` does."""
    image = _upright(file)
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion would clip these to white.
        gray = np.asarray(image, dtype=np.float32) / (1 if image.mode == "F" else 65535)
        if not np.isfinite(gray).all():
            raise ValueError("it has NaN or infinite pixels")
        return torch.from_numpy(gray).expand(3, -1, -1)
    if "transparency" in image.info:
        image = image.convert("RGBA")
    return torch.from_numpy(np.array(image if image.mode == "RGB" else image.convert("RGB"))).permute(2, 0, 1)


def _size(file: Image.Image) -> tuple[int, int]:
    return (file.height, file.width) if _orientation(file) in (5, 6, 7, 8) else file.size


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    with _blaming(path), Image.open(path) as file:
        _check_pixels(*file.size)
        yield file


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of odd metadata
            yield
    except MemoryError:
        raise
    except Exception as error:  # decoders answer a damaged file with errors of any type
        reason = "it is in no known format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise UnreadableImageError(f"Cannot read the image {path}: {reason}. Repair or remove the file.") from error


def _check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is over the limit of {MAX_PIXELS} pixels, so cut it into tiles")


def _orientation(image: Image.Image) -> int:
    # Pillow turns a TIFF by itself.
    return 1 if image.format == "TIFF" else image.getexif().get(ExifTags.Base.Orientation, 1)


def _upright(image: Image.Image) -> Image.Image:
    turn = _UPRIGHT.get(_orientation(image))
    return image if turn is None else image.transpose(turn)
