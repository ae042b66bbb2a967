"""The paths of images that are only a part of their file: a plane of a stack, or a window of a large raster.

Such a path is the file's, followed by the part's name, as in ``cells.tif/z0007.part``. Nothing of that name is on disk.
"""

import re
from pathlib import Path
from typing import NamedTuple

ENDING = ".part"

_NAME = re.compile(r"(?:r(\d+)of(\d+)_c(\d+)of(\d+)_?)?(.*)")


class Box(NamedTuple):
    """Some rows and columns of an upright image."""

    rows: slice
    cols: slice


class Cell(NamedTuple):
    """A place in a grid of equal windows. It means the same area in a mask of another resolution."""

    row: int
    rows: int
    col: int
    cols: int

    def box(self, width: int, height: int) -> Box:
        """Return the cell's pixels in an image of this size."""
        return Box(_span(self.row, self.rows, height), _span(self.col, self.cols, width))


class Part(NamedTuple):
    """What is read of a file. By default, all of its only image."""

    plane: str = ""
    """The plane's name in the file's ``Header``."""
    cell: Cell | None = None

    @property
    def name(self) -> str:
        """The part's name. The plane's number is the last, as a frame's is in a clip."""
        window = "" if self.cell is None else "r{:03d}of{}_c{:03d}of{}".format(*self.cell)
        return "_".join(filter(None, (window, self.plane)))

    def of(self, file: Path) -> Path:
        """Return the path of this part of a file."""
        return file / f"{self.name}{ENDING}" if self.name else file


def split(path: Path) -> tuple[Path, Part]:
    """Return the file that holds an image, and which part of the file the image is."""
    if not is_part(path):
        return path, Part()
    match = _NAME.fullmatch(path.stem)
    assert match is not None
    *numbers, plane = match.groups()
    return path.parent, Part(plane, None if numbers[0] is None else Cell(*map(int, numbers)))


def is_part(path: Path) -> bool:
    """Tell whether a path names a part of a file."""
    return path.suffix == ENDING


def file_of(path: Path) -> Path:
    """Return the file that holds an image."""
    return path.parent if is_part(path) else path


def uncut(path: Path) -> Path:
    """Return the image that a window is cut from, and any other image itself."""
    file, part = split(path)
    return Part(part.plane).of(file)


def title_of(path: Path) -> str:
    """Return an image's name without its folder."""
    return f"{path.parent.name} {path.stem}" if is_part(path) else path.name


def cells_of(width: int, height: int, side: int) -> list[Cell]:
    """Return the windows, with sides of about ``side`` pixels, that hold each pixel of an image once."""
    rows, cols = (max(1, round(length / side)) for length in (height, width))
    return [Cell(row, rows, col, cols) for row in range(rows) for col in range(cols)]


def _span(place: int, count: int, length: int) -> slice:
    start = place * length // count
    return slice(start, max(start + 1, (place + 1) * length // count))
