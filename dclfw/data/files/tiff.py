"""Reading one plane of a TIFF, or a window of that, through tifffile. No other pixels are read."""

import math
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from dclfw.data.files import row_copies
from dclfw.data.files.parts import Box
from dclfw.data.files.raster import Header, Raster, stored_box, turned
from dclfw.data.files.tiff_layout import Plane, layout_of


def accepts(path: Path) -> bool:
    """Tell whether a TIFF's numbers are its pixels. Pillow works out the colors of the others, such as CMYK."""
    return is_tiff(path) and layout_of(path).is_native


def is_tiff(path: Path) -> bool:
    """Tell whether a file has the right ending. One that has not is left to Pillow."""
    with suppress(tifffile.TiffFileError):
        layout_of(path)
        return True
    return False


def header(path: Path) -> Header:
    """Return what a TIFF says of its images."""
    return layout_of(path).header


def page_of(path: Path, name: str) -> int:
    """Return the index of the first page of a plane."""
    series, index = _plane(path, name)
    return int(np.ravel(series.pages[(*index[: series.pages.ndim], ...)])[0][1])


def read(path: Path, name: str, box: Box | None) -> Raster:
    """Return a box of the plane of this name, or all of the plane, upright and with all of its bands."""
    plane = _plane(path, name)
    series = plane.series
    if box is None:
        width, height = series.size()
        numbers = _numbers(path, plane, Box(slice(0, height), slice(0, width)))
    else:
        box = stored_box(box, header(path).size(name), series.orientation)
        if series.is_in_rows and row_copies.is_worth_it(*series.size()):
            numbers = row_copies.window(path, name, series.size(), lambda rows: _numbers(path, plane, rows), box)
        else:
            numbers = _numbers(path, plane, box)
    return series.described._replace(numbers=turned(numbers, series.orientation))


def _plane(path: Path, name: str) -> Plane:
    layout = layout_of(path)
    layout.header.size(name)  # which says what is wrong with the name
    return layout.planes[name] if name else next(iter(layout.planes.values()))


def _numbers(path: Path, plane: Plane, box: Box) -> np.ndarray:
    """Return the stored numbers (C, h, w) in a box."""
    series = plane.series
    spans = {"Y": box.rows, "X": box.cols}
    index = tuple(spans.get(axis, own) for axis, own in zip(series.axes, plane.key, strict=True))
    dtype = series.dtype.newbyteorder("=")
    if series.offset is not None:
        numbers = np.array(np.memmap(path, series.dtype, "r", series.offset, series.shape)[index], dtype)
    else:
        outer = series.pages.ndim
        pages = series.pages[(*index[:outer], ...)]
        pieces = [_from_page(address, series.shape[outer:], index[outer:]) for address in pages.flat]
        numbers = (pieces[0] if len(pieces) == 1 else np.stack(pieces)).reshape(pages.shape + pieces[0].shape)
    axes = "".join(axis for axis, own in zip(series.axes, index, strict=True) if isinstance(own, slice))
    numbers = np.moveaxis(numbers, (axes.index("Y"), axes.index("X")), (-2, -1))
    return numbers.reshape(-1, *numbers.shape[-2:])


def _from_page(address: tuple[Path, int] | None, shape: tuple[int, ...], index: tuple[Any, ...]) -> np.ndarray:
    """Return a part of a page that has this ``shape``."""
    if address is None:
        raise ValueError("a file with one of its channels is missing")
    with tifffile.TiffFile(address[0]) as file:
        page: Any = file.pages[address[1]]
        key = page.keyframe
        is_whole = np.broadcast_to(0, shape)[index].size == math.prod(shape)
        if is_whole or shape != key.shape or key.imagedepth > 1:
            return page.asarray(maxworkers=1).reshape(shape)[index]
        return _from_segments(page, Box(index[key.axes.index("Y")], index[key.axes.index("X")]))


def _from_segments(page: Any, box: Box) -> np.ndarray:
    """Return a box of a page, with the page's axes. Only the strips or tiles under the box are decoded."""
    key = page.keyframe
    bands, _, height, width, samples = key.shaped
    tall, wide = (key.tilelength, key.tilewidth) if key.is_tiled else (min(key.rowsperstrip, height), width)
    grid = (bands, math.ceil(height / tall), math.ceil(width / wide))
    top, bottom, left, right = box.rows.start, box.rows.stop, box.cols.start, box.cols.stop
    numbers = np.full((bands, bottom - top, right - left, samples), key.nodata, key.dtype)
    rows, cols = range(top // tall, math.ceil(bottom / tall)), range(left // wide, math.ceil(right / wide))
    for place in product(range(bands), rows, cols):
        number = int(np.ravel_multi_index(place, grid))
        if not page.databytecounts[number]:  # GDAL leaves out the tiles that have no data
            continue
        page.parent.filehandle.seek(page.dataoffsets[number])
        content = page.parent.filehandle.read(page.databytecounts[number])
        segment, (band, _, y, x, _), _ = key.decode(content, number, jpegtables=page.jpegtables)
        part = segment[0, max(0, top - y) : bottom - y, max(0, left - x) : right - x]
        y, x = max(0, y - top), max(0, x - left)
        numbers[band, y : y + part.shape[0], x : x + part.shape[1]] = part
    lengths = {"Y": bottom - top, "X": right - left}
    return numbers.reshape([lengths.get(axis, length) for axis, length in zip(key.axes, key.shape, strict=True)])
