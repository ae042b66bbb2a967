"""Images that Pillow cannot hold: .npy files, and TIFFs with any number of channels."""

from pathlib import Path

import numpy as np
import tifffile
import torch
from torch import Tensor

_MOST_CHANNELS_FIRST = 16


def array_size(path: Path) -> tuple[int, int]:
    """Width and height, from the header alone."""
    shape = _shape(path)
    height, width = shape[1:] if len(shape) == 3 and _channels_come_first(shape) else shape[:2]
    return width, height


def read_array(path: Path) -> Tensor:
    """Read the file as :func:`as_image` gives it."""
    return as_image(np.load(path, allow_pickle=False) if _is_npy(path) else tifffile.imread(path))


def as_image(pixels: np.ndarray) -> Tensor:
    """Return an array as (C, H, W): uint8, or float32 in which an integer type's largest value is 1."""
    if pixels.dtype.kind not in "buif":
        raise ValueError(f"it holds {pixels.dtype}, not numbers")
    if pixels.dtype != np.uint8:
        # Python's default integers say nothing of a range, and in practice hold 8-bit values.
        top = 1 if pixels.dtype.kind in "bf" else np.iinfo(pixels.dtype).max if pixels.itemsize <= 2 else 255
        pixels = pixels.astype(np.float32) / top
        if not np.isfinite(pixels).all():
            raise ValueError("it has NaN or infinite pixels")
    image = torch.from_numpy(pixels)
    return image[None] if image.dim() == 2 else image if _channels_come_first(pixels.shape) else image.permute(2, 0, 1)


def is_array(path: Path) -> bool:
    """Whether it is a .npy file, or a TIFF whose channels are not those of an ordinary gray or color picture."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        return _is_npy(path)
    with tifffile.TiffFile(path) as file:
        series, page = file.series[0], file.pages.first
    gray = page.photometric == tifffile.PHOTOMETRIC.MINISBLACK
    has_alpha = any(sample != tifffile.EXTRASAMPLE.UNSPECIFIED for sample in page.extrasamples)
    stacked = series.kind in ("shaped", "imagej", "ome") and len(series.shape) == 3
    wide_color = page.photometric == tifffile.PHOTOMETRIC.RGB and (page.samplesperpixel > 4 or series.dtype.kind == "f")
    return wide_color or (gray and not has_alpha and (page.samplesperpixel > 1 or stacked))


def _is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _shape(path: Path) -> tuple[int, ...]:
    if _is_npy(path):
        shape = np.load(path, mmap_mode="r", allow_pickle=False).shape
    else:
        with tifffile.TiffFile(path) as file:
            shape = file.series[0].shape
    if len(shape) not in (2, 3) or not all(shape):
        raise ValueError(f"its shape is {shape}, and an image's is (H, W), (H, W, C) or (C, H, W)")
    return shape


def _channels_come_first(shape: tuple[int, ...]) -> bool:
    return shape[0] < shape[2] and shape[0] <= max(_MOST_CHANNELS_FIRST, shape[1] - 1)
