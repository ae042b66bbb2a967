"""An image's place on the earth, as the tags that give it to a TIFF of the same size."""

import io
import warnings
from pathlib import Path
from typing import Any

import tifffile

from dclfw.base.errors import optional
from dclfw.data.files import decode, formats, tiff

Tag = tuple[Any, ...]
"""A tag's code, type, count and value, as tifffile writes it once."""

_PLACING_TAGS = (33922, 34264, 50844)  # tie points, a transformation, and a camera's rational polynomials
_TAGS = (*_PLACING_TAGS, 33550, 34735, 34736, 34737)  # with the pixels' size and the coordinate system


def place_of(file: Path) -> list[Tag]:
    """Return an image's tags, from the file itself or from a world file beside it. Without a place, there are none."""
    if formats.is_tiff(file.name):
        with decode.blaming(file):
            tags = _tags_in(file) if tiff.is_tiff(file) else []
        if tags:
            return tags
    return _from_files_beside(file) if _has_file_beside(file) else []


def _tags_in(file: Path | io.BytesIO) -> list[Tag]:
    with tifffile.TiffFile(file) as opened:
        tags = opened.pages.first.tags
        if not any(code in tags for code in _PLACING_TAGS):
            return []
        return [tags[code].astuple() for code in _TAGS if code in tags]


def _has_file_beside(file: Path) -> bool:
    ending = file.suffix.lower()
    world = (f".{ending[1:2]}{ending[-1:]}w", f"{ending}w", ".wld")
    if any(file.with_suffix(own).is_file() or file.with_suffix(own.upper()).is_file() for own in world):
        return True
    notes = file.with_name(f"{file.name}.aux.xml")  # in which GDAL also keeps mere statistics
    return notes.is_file() and b"<GeoTransform>" in notes.read_bytes()


def _from_files_beside(file: Path) -> list[Tag]:
    """Return the tags that GDAL writes for the place which it finds."""
    rasterio = optional("rasterio", "geo", f"Placing a mask by the world file of {file}")
    driver = {".png": "PNG", ".bmp": "BMP", ".gif": "GIF", ".webp": "WEBP"}.get(file.suffix.lower(), "GTiff")
    with decode.blaming(file), warnings.catch_warnings(action="ignore"), rasterio.MemoryFile() as memory:
        with rasterio.open(file, driver="JPEG" if formats.is_lossy(file.name) else driver) as source:
            place = {"crs": source.crs, "transform": source.transform}
        if place["crs"] is None and file.with_suffix(".prj").is_file():
            place["crs"] = rasterio.CRS.from_wkt(file.with_suffix(".prj").read_text())
        memory.open(driver="GTiff", width=1, height=1, count=1, dtype="uint8", **place).close()
        return _tags_in(io.BytesIO(memory.read()))
