"""What a TIFF says of itself: which images it holds, and which of its pages make up each."""

import math
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from dclfw.data.files.raster import Header, Raster, has_channels_last, may_be_a_stack

_CHANNEL_AXES = "CSE"  # tifffile's letters for channels, samples and wavelengths
_UNNAMED_AXES = "IQ"
_ACCESSORIES = ("thumbnail", "label", "macro", "overview")  # the further pictures in a scanned slide
_LARGEST_NODATA = 1e30  # a larger mark counts as no data even if no file declares it
_MOST_PLANES = 10**6
_REMEMBERED_FILES = 512


class Series(NamedTuple):
    """One array of a TIFF, as plain data."""

    shape: tuple[int, ...]
    axes: str
    """A letter for each axis. Those of the image are Y and X."""
    dtype: np.dtype
    offset: int | None
    """Where the array begins in the file, if it lies there in one uncompressed piece."""
    pages: np.ndarray
    """For each place on the axes that are not within a page: the page's file and index, or None if it is absent."""
    is_bare: bool
    """Whether the file leaves open if the axis before the image's is of channels."""
    is_in_rows: bool
    """Whether a window cannot be decoded without whole rows of the image."""
    orientation: int
    described: Raster
    """All that a raster has besides its numbers."""

    def size(self) -> tuple[int, int]:
        """Return the width and height as they are stored."""
        return self.shape[self.axes.index("X")], self.shape[self.axes.index("Y")]


class Plane(NamedTuple):
    """One image of a series."""

    series: Series
    key: tuple[int | slice, ...]


class Layout(NamedTuple):
    """The images of a TIFF."""

    header: Header
    planes: dict[str, Plane]
    """By all names that the header has."""
    is_native: bool
    """Whether the numbers are the pixels, and not CMYK or the like."""


def layout_of(path: Path) -> Layout:
    """Read a TIFF's structure, and none of its pixels."""
    status = path.stat()
    return _layout(path.absolute(), (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(_REMEMBERED_FILES)
def _layout(path: Path, state: object) -> Layout:
    with TiffFile(path) as file:
        found = [series for place, series in enumerate(file.series) if place == 0 or not _is_accessory(series)]
        is_native = all(_is_native(series.keyframe) for series in found)
        all_series = [_series(series, path) for series in found]
    planes = _named(all_series, path, _CHANNEL_AXES)
    as_stacks = [own._replace(axes=f"{own.axes[:-3]}QYX") if own.is_bare else own for own in all_series]
    pages = {f"page{number:04d}": plane for number, plane in enumerate(_named(as_stacks, path, "S").values())}
    if len(planes) == 1:
        planes = {"": next(iter(planes.values()))}
    if len(pages) <= len(planes):
        pages = {}
    first = all_series[0]
    bands = math.prod(length for length, axis in zip(first.shape, first.axes, strict=True) if axis in _CHANNEL_AXES)
    header = Header(
        {name: _upright_size(plane.series) for name, plane in planes.items()},
        {name: _upright_size(plane.series) for name, plane in pages.items()},
        bands,
        first.dtype,
        first.is_bare,
        first.orientation,
    )
    return Layout(header, planes | pages, is_native)


def _is_accessory(series: TiffPageSeries) -> bool:
    page = series.keyframe
    return bool(page.is_reduced or page.is_mask) or series.name.lower() in _ACCESSORIES


def _series(series: TiffPageSeries, path: Path) -> Series:
    page = series.keyframe
    shape, axes = series.get_shape(True), series.get_axes(True)
    if not all(shape):
        raise ValueError(f"its shape is {shape}")
    is_bare = False
    if series.kind == "shaped" and axes.endswith("QYX") and not set(axes) & set(_CHANNEL_AXES):
        is_bare = may_be_a_stack(shape[-3:])
        axes = axes[:-3] + ("YXS" if has_channels_last(shape[-3:]) else "CYX")
    outer = next(place for place in range(len(shape) + 1) if math.prod(shape[place:]) <= page.size)
    count = math.prod(shape[:outer])
    if count > _MOST_PLANES:
        raise ValueError(f"it has {count} planes, and the limit is {_MOST_PLANES}")
    is_whole = series.dataoffset is not None and not series.is_multifile
    pages = np.empty(count, object)
    for place in range(count):
        pages[place] = (path, place) if series.is_truncated else _address(series[place])
    return Series(
        shape,
        axes,
        np.dtype(page.parent.byteorder + series.dtype.char),
        series.dataoffset if is_whole else None,
        pages.reshape(shape[:outer]),
        is_bare,
        not is_whole and not page.is_tiled,
        int(page.tags.valueof("Orientation", 1)),
        _described(page),
    )


def _address(page: Any) -> tuple[Path, int] | None:
    return None if page is None else (Path(page.parent.filehandle.path), page.index)


def _named(all_series: list[Series], path: Path, channel_axes: str) -> dict[str, Plane]:
    """Return the images by their names, such as t0002_z0015. Those of other files of the same OME set are left out."""
    planes = {}
    for number, series in enumerate(all_series):
        for words, plane in _planes(series, channel_axes):
            first_page = np.ravel(series.pages[(*plane.key[: series.pages.ndim], ...)])[0]
            if first_page is not None and first_page[0].samefile(path):
                planes["_".join([f"image{number:04d}", *words] if len(all_series) > 1 else words)] = plane
    return planes


def _planes(series: Series, channel_axes: str) -> Iterator[tuple[list[str], Plane]]:
    counted = [place for place, axis in enumerate(series.axes) if axis not in f"YX{channel_axes}"]
    labels = ["n" if series.axes[place] in _UNNAMED_AXES else series.axes[place].lower() for place in counted]
    for numbers in np.ndindex(*(series.shape[place] for place in counted)):
        by_place = dict(zip(counted, numbers, strict=True))
        index = tuple(by_place.get(place, slice(None)) for place in range(len(series.shape)))
        words = [f"{label}{number:04d}" for label, number in zip(labels, numbers, strict=True)]
        yield sorted(words, key=lambda word: word[0]), Plane(series, index)


def _upright_size(series: Series) -> tuple[int, int]:
    width, height = series.size()
    return (height, width) if series.orientation > 4 else (width, height)


def _is_native(page: TiffPage) -> bool:
    if page.bitspersample > 8:
        return page.photometric not in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED)
    is_premultiplied = page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,) and page.samplesperpixel == 4
    is_plain = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)
    is_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    return (is_plain or is_jpeg) and page.bitspersample == 8 and not is_premultiplied


def _described(page: TiffPage) -> Raster:
    """Return a raster without numbers. Only the bands that the file calls alpha are."""
    samples = page.extrasamples
    alpha = next((count for count, sample in enumerate(reversed(samples)) if not sample), len(samples))
    palette = None
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        palette = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
    return Raster(
        np.empty(0),
        alpha,
        _nodata(page),
        premultiplied=samples[-1:] == (EXTRASAMPLE.ASSOCALPHA,),
        inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
        has_band_after_rgb=page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 4 and not alpha,
        palette=palette,
    )


def _nodata(page: TiffPage) -> float | None:
    """Return the number by which a GeoTIFF marks pixels without data, if it declares one."""
    try:
        value = float(page.tags.valueof("GDAL_NODATA", "").replace(",", "."))
    except ValueError:
        return None
    return value if abs(value) < _LARGEST_NODATA else None
