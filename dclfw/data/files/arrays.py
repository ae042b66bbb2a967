"""Images as their stored numbers: .npy files, TIFFs, and PNGs in 16-bit color."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
import torch
from tifffile import EXTRASAMPLE, PHOTOMETRIC
from torch import Tensor

_MOST_CHANNELS_FIRST = 16
_TIFF = (".tif", ".tiff")
# The transposition, and then the axes to flip, that turn (C, H, W) upright for each value of the orientation tag.
_TURNS = {2: (0, (2,)), 3: (0, (1, 2)), 4: (0, (1,)), 5: (1, ()), 6: (1, (2,)), 7: (1, (1, 2)), 8: (1, (1,))}


class Raster(NamedTuple):
    """An upright image as it is stored."""

    numbers: np.ndarray
    """(C, H, W), of the file's own type."""
    extra: int = 0
    """How many of the last channels are alpha, or follow the three of an RGB picture."""
    nodata: float | None = None
    """The number that the file declares to mark pixels without data."""
    premultiplied: bool = False
    inverted: bool = False
    """Whether the file says that 0 is white."""
    has_more: bool = False
    """Whether the file has further pages or planes, which are not read."""


def is_array(path: Path) -> bool:
    """Tell whether a file is for this module, and not a picture whose colors Pillow has to work out."""
    suffix = path.suffix.lower()
    if suffix == ".png":
        with path.open("rb") as file:
            header = file.read(26)
        return header[:4] == b"\x89PNG" and header[24:] in (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # depth, color type
    if suffix not in _TIFF:
        return suffix == ".npy"
    with suppress(tifffile.TiffFileError), tifffile.TiffFile(path) as file:  # or else the suffix is wrong
        page = file.pages.first
        if page.bitspersample > 8:
            return page.photometric not in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED)
        is_premultiplied = page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,) and page.samplesperpixel == 4
        is_plain = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) and page.bitspersample == 8
        return is_plain and not is_premultiplied
    return False


def array_size(path: Path) -> tuple[int, int]:
    """Return the upright width and height, from the header alone."""
    if path.suffix.lower() == ".png":
        width, height = np.fromfile(path, ">u4", 2, offset=16).tolist()
    elif path.suffix.lower() in _TIFF:
        with tifffile.TiffFile(path) as file:
            page = file.pages.first
            shape = file.series[0].shape if _is_bare_array(file) else (page.imagelength, page.imagewidth)
            height, width = channels_first(np.broadcast_to(0, shape)).shape[1:][:: -1 if _turn(page)[0] else 1]
    else:
        height, width = channels_first(np.load(path, mmap_mode="r", allow_pickle=False)).shape[1:]
    return width, height


def read_raster(path: Path) -> Raster:
    """Read a file for which :func:`is_array` holds."""
    if path.suffix.lower() == ".png":
        import imagecodecs

        numbers = np.moveaxis(imagecodecs.png_decode(path.read_bytes()), -1, 0)
        return Raster(numbers, extra=1 - len(numbers) % 2)
    if path.suffix.lower() not in _TIFF:
        return Raster(channels_first(np.load(path, allow_pickle=False)))
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        series, unread = file.series[0], 0
        if _is_bare_array(file):
            numbers = channels_first(file.asarray())
        elif (
            series.kind in ("imagej", "ome", "shaped") and page.samplesperpixel == 1 and series.axes[1:].endswith("YX")
        ):
            # Of a stack in depth or time, the first plane of each channel.
            kept = series.axes.find("C") if series.ndim > 3 else 0
            numbers = series.asarray()[tuple(slice(None) if axis == kept else 0 for axis in range(series.ndim - 2))]
            numbers = numbers.reshape(-1, *series.shape[-2:])
            unread = series.size > numbers.size
        else:
            planes = page.asarray(squeeze=False)[:, 0]  # (separate samples, H, W, interleaved samples)
            numbers = np.moveaxis(planes, -1, 1).reshape(-1, *planes.shape[1:3])
            unread = series.size > numbers.size or len(file.series) > 1
        transposed, flips = _turn(page)
        alpha = sum(sample != EXTRASAMPLE.UNSPECIFIED for sample in page.extrasamples)
        is_rgb = page.photometric == PHOTOMETRIC.RGB
        extra = int(len(numbers) == 4 and (alpha > 0 or numbers.dtype.kind != "f")) if is_rgb else alpha
        return Raster(
            np.flip(numbers.swapaxes(1, 2) if transposed else numbers, flips),
            extra,
            _nodata(page),
            extra > 0 and page.extrasamples[-1:] == (EXTRASAMPLE.ASSOCALPHA,),
            page.photometric == PHOTOMETRIC.MINISWHITE,
            bool(unread),
        )


def channels_first(numbers: np.ndarray) -> np.ndarray:
    """Return an array of (H, W), (H, W, C) or (C, H, W) as the last of these."""
    shape = numbers.shape
    if numbers.dtype.kind not in "buif":
        raise ValueError(f"it holds {numbers.dtype}, not real numbers")
    if len(shape) not in (2, 3) or not all(shape):
        raise ValueError(f"its shape is {shape}, and an image's is (H, W), (H, W, C) or (C, H, W)")
    if len(shape) == 2:
        return numbers[None]
    is_so = shape[0] < shape[2] and shape[0] <= max(_MOST_CHANNELS_FIRST, shape[1] - 1)
    return numbers if is_so else np.moveaxis(numbers, -1, 0)


def white_of(dtype: np.dtype) -> float:
    """Return the number that a type has for white. Python's default integers in practice hold 8-bit values."""
    return 1 if dtype.kind in "bf" else np.iinfo(dtype).max if dtype.itemsize <= 2 else 255


def as_tensor(numbers: np.ndarray) -> Tensor:
    """Return uint8 as it is, and any other numbers as float32."""
    with np.errstate(over="ignore"):  # float64's marks for no data become infinite
        own = numbers.astype(np.uint8 if numbers.dtype == np.uint8 else np.float32, copy=False)
    return torch.from_numpy(own if min(own.strides) >= 0 and own.flags.writeable else own.copy())


def _is_bare_array(file: Any) -> bool:
    """Tell whether a TIFF's pages are one array of three dimensions, of which the file does not say what they are."""
    series = file.series[0]
    return (
        series.kind == "shaped"
        and series.ndim == 3
        and file.pages.first.samplesperpixel == 1
        and "C" not in series.axes
    )


def _turn(page: Any) -> tuple[int, tuple[int, ...]]:
    return _TURNS.get(page.tags.valueof("Orientation"), (0, ()))


def _nodata(page: Any) -> float | None:
    try:
        value = float(page.tags.valueof("GDAL_NODATA", "").replace(",", "."))
    except ValueError:
        return None
    return value if abs(value) < 1e30 else None
