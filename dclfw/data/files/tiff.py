"""Reading the numbers and bands of a TIFF, through tifffile."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from dclfw.data.files.raster import Raster, channels_first

_LARGEST_NODATA = 1e30  # a larger mark counts as no data even if no file declares it


class _Turn(NamedTuple):
    """What makes an image (C, H, W) upright: first a transposition, and then flips."""

    transposes: bool = False
    flipped_axes: tuple[int, ...] = ()


_TURN_BY_ORIENTATION = {
    2: _Turn(False, (2,)),
    3: _Turn(False, (1, 2)),
    4: _Turn(False, (1,)),
    5: _Turn(True),
    6: _Turn(True, (2,)),
    7: _Turn(True, (1, 2)),
    8: _Turn(True, (1,)),
}


def accepts(path: Path) -> bool:
    """Tell whether a TIFF's numbers are its pixels. Pillow works out the colors of the others, such as CMYK."""
    with suppress(tifffile.TiffFileError), TiffFile(path) as file:  # a file with a wrong ending is left to Pillow
        page = file.pages.first
        if page.bitspersample > 8:
            return page.photometric not in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED)
        is_premultiplied = page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,) and page.samplesperpixel == 4
        is_plain = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) and page.bitspersample == 8
        return is_plain and not is_premultiplied
    return False


def size(path: Path) -> tuple[int, int]:
    """Return a TIFF's upright width and height, from its header alone."""
    with TiffFile(path) as file:
        page = file.pages.first
        if _is_bare_array(file):
            _, height, width = channels_first(np.broadcast_to(0, file.series[0].shape)).shape
        else:
            _, height, width = channels_first(np.broadcast_to(0, (page.imagelength, page.imagewidth))).shape
        return (height, width) if _turn(page).transposes else (width, height)


def read(path: Path) -> Raster:
    """Return a TIFF's first image, upright and with all of its bands."""
    with TiffFile(path) as file:
        page = file.pages.first
        numbers, has_more = _first_image(file)
        turn = _turn(page)
        if turn.transposes:
            numbers = numbers.swapaxes(1, 2)
        alpha_channels = _alpha_channels(page, numbers)
        return Raster(
            np.flip(numbers, turn.flipped_axes),
            alpha_channels,
            _nodata(page),
            premultiplied=alpha_channels > 0 and page.extrasamples[-1:] == (EXTRASAMPLE.ASSOCALPHA,),
            inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
            has_more=has_more,
        )


def _first_image(file: TiffFile) -> tuple[np.ndarray, bool]:
    """Return the first image (C, H, W) as it is stored, and whether the file holds more than that image."""
    page = file.pages.first
    series = file.series[0]
    if _is_bare_array(file):
        return channels_first(file.asarray()), False
    has_named_axes = series.kind in ("imagej", "ome", "shaped") and series.axes[1:].endswith("YX")
    if has_named_axes and page.samplesperpixel == 1:
        # Of a stack in depth or time, take the first plane of each channel.
        channel_axis = series.axes.find("C") if series.ndim > 3 else 0
        first_planes = tuple(slice(None) if axis == channel_axis else 0 for axis in range(series.ndim - 2))
        numbers = series.asarray()[first_planes].reshape(-1, *series.shape[-2:])
        return numbers, series.size > numbers.size
    planes = page.asarray(squeeze=False)[:, 0]  # (separate samples, H, W, interleaved samples)
    numbers = np.moveaxis(planes, -1, 1).reshape(-1, *planes.shape[1:3])
    return numbers, series.size > numbers.size or len(file.series) > 1


def _is_bare_array(file: TiffFile) -> bool:
    """Tell whether a TIFF's pages are one array of three axes, and the file does not say which axis has channels."""
    series = file.series[0]
    return (
        series.kind == "shaped"
        and series.ndim == 3
        and file.pages.first.samplesperpixel == 1
        and "C" not in series.axes
    )


def _alpha_channels(page: TiffPage, numbers: np.ndarray) -> int:
    """Return how many of the last channels are alpha. After RGB, a fourth band of integers is alpha even undeclared."""
    declared = sum(sample != EXTRASAMPLE.UNSPECIFIED for sample in page.extrasamples)
    if page.photometric != PHOTOMETRIC.RGB:
        return declared
    if len(numbers) == 4 and (declared > 0 or numbers.dtype.kind != "f"):
        return 1
    return 0


def _turn(page: TiffPage) -> _Turn:
    return _TURN_BY_ORIENTATION.get(page.tags.valueof("Orientation"), _Turn())


def _nodata(page: TiffPage) -> float | None:
    """Return the number by which a GeoTIFF marks pixels without data, if it declares one."""
    try:
        value = float(page.tags.valueof("GDAL_NODATA", "").replace(",", "."))
    except ValueError:
        return None
    return value if abs(value) < _LARGEST_NODATA else None
