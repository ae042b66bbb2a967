"""The table that says which color of a mask is which class."""

import re
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ImageColor

from dclfw.base.errors import UserError
from dclfw.base.tables import read_table, title_of
from dclfw.core.geometry import IGNORE
from dclfw.data.masks.edges import are_flat, lie_between

_ROLE_BY_TITLE = {
    **dict.fromkeys(("r", "red"), "r"),
    **dict.fromkeys(("g", "green"), "g"),
    **dict.fromkeys(("b", "blue"), "b"),
    **dict.fromkeys(("color", "colour", "hex", "rgb"), "color"),
    **dict.fromkeys(("name", "class", "label", "classname", "category"), "name"),
    **dict.fromkeys(("id", "index", "classid"), "index"),
}
_HEADER_LINES = 3  # a header is among so many first lines, as a title may come before it
_FARTHEST = 40  # the distance in RGB up to which a JPEG's color is taken for a listed one
_MOST_BLURRED = 0.2  # the share of a mask's pixels that may have no listed color
_NO_COLOR = -1

_HEX = r"#[0-9a-fA-F]{6}"
_NUMBER = r"(\d{1,5})(?:\.0+)?"
_RGB = r"[\s,;]+".join([_NUMBER] * 3)
_COLOR_FIRST = re.compile(rf"(?P<color>{_RGB}|{_HEX})(?:[\s,;]+(?P<name>.*))?")
_NAME_FIRST = re.compile(rf"(?P<name>.*?)[\s,;:]+(?P<color>{_RGB}|{_HEX})")
_FORM = "Each line must be a class and its color, such as `road 128 64 128`, or a row under the header name,r,g,b."


class ColorMap(NamedTuple):
    """A table of colors."""

    path: Path
    """The file that the table was read from."""
    classes: dict[int, int]
    """The class of each color, which is written as 0xRRGGBB."""
    names: dict[int, str]
    """The name of each class."""

    def decode(self, pixels: np.ndarray, origin: Path, nearest: bool = False) -> np.ndarray:
        """Turn RGB (H, W, 3) into classes (H, W). Blends on the edges are ignored, and any other color is an error.

        Args:
            pixels: The mask.
            origin: The mask's file, for the error.
            nearest: Whether a color may be a little off, as in a JPEG.
        """
        listed, classes = np.array(sorted(self.classes.items())).T
        colors = pixels.astype(np.int64) @ np.array([1 << 16, 1 << 8, 1])
        if nearest:
            colors = _nearest_listed(colors, listed)
        rows = listed.searchsorted(colors).clip(max=len(listed) - 1)
        is_unknown = listed[rows] != colors
        if is_unknown.any() and not _are_blends(is_unknown, pixels, colors, nearest):
            raise UserError(
                f"{origin} has {is_unknown.sum()} pixel(s) of colors that {self.path} does not list, such as "
                f"{tuple(pixels[is_unknown][0].tolist())}. Add them, or save the masks without smoothing."
            )
        return np.where(is_unknown, IGNORE, classes[rows])


class _Entry(NamedTuple):
    """What one line says of a class."""

    name: str
    color: int
    number: int | None = None


def read_color_map(path: Path) -> ColorMap:
    """Read a table of colors.

    Classes are numbered from 0 in the order of their lines, unless a column ``id`` numbers them. Lines that share a
    name are one class.
    """
    classes: dict[int, int] = {}
    names: dict[int, str] = {}
    rows = [row for row in read_table(path) if row.cells]
    header = None
    for place, row in enumerate(rows[:_HEADER_LINES]):
        if header := _read_header(row.cells):
            rows = rows[place + 1 :]
            break
    for line_number, cells in rows:
        line = " ".join(filter(None, cells))
        try:
            entry = _read_plain_line(line) if header is None else _read_row(cells, header)
        except ValueError:
            raise UserError(f"{path}, line {line_number}: cannot read {line!r}. {_FORM}") from None
        number = _class_of(entry, names)
        if classes.setdefault(entry.color, number) != number:
            raise UserError(f"{path}, line {line_number}: an earlier class has this color. Give each color one class.")
        names.setdefault(number, entry.name or str(number))
    if not classes:
        raise UserError(f"{path} lists no colors. {_FORM}")
    return ColorMap(path, classes, names)


def _are_blends(is_unknown: np.ndarray, pixels: np.ndarray, colors: np.ndarray, is_lossy: bool) -> bool:
    """Tell whether the unknown ones among the ``colors`` (H, W) of some ``pixels`` (H, W, 3) are only on edges."""
    if is_unknown.mean() >= _MOST_BLURRED:
        return False
    return is_lossy or (not (is_unknown & are_flat(colors)).any() and lie_between(pixels, is_unknown))


def _nearest_listed(colors: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """Replace each of the colors (H, W) by the nearest listed one, or by ``_NO_COLOR`` if none is near."""

    def as_rgb(packed: np.ndarray) -> np.ndarray:
        return (packed[:, None] >> (16, 8, 0)) & 255

    distinct, inverse = np.unique(colors, return_inverse=True)
    squared_distances = ((as_rgb(distinct)[:, None] - as_rgb(listed)) ** 2).sum(axis=-1)
    is_near = squared_distances.min(axis=1) < _FARTHEST**2
    nearest = np.where(is_near, listed[squared_distances.argmin(axis=1)], _NO_COLOR)
    return nearest[inverse].reshape(colors.shape)


def _class_of(entry: _Entry, names: dict[int, str]) -> int:
    """Return a line's own number, or else that of an earlier class of its name, or else the next free number."""
    if entry.number is not None:
        return entry.number
    for number, name in names.items():
        if name == entry.name:
            return number
    return len(names)


def _read_header(cells: list[str]) -> list[str | None] | None:
    """Return what each column holds, or None if the row is no header."""
    roles = [_ROLE_BY_TITLE.get(title_of(cell)) for cell in _parted(cells)]
    return roles if {"r", "g", "b"} <= set(roles) or {"name", "color"} <= set(roles) else None


def _parted(cells: list[str]) -> list[str]:
    """Return the cells of a row, which are its words if only spaces part them."""
    return cells[0].split() if len(cells) == 1 else cells


def _read_row(cells: list[str], header: list[str | None]) -> _Entry:
    """Read a row under a header, or raise a ValueError."""
    cells = _parted(cells)
    if len(cells) > len(header):
        raise ValueError("the row has more cells than the header")
    row = dict(zip_longest(header, cells, fillvalue=""))
    color = f"{row['r']} {row['g']} {row['b']}" if row.keys() >= {"r", "g", "b"} else row["color"]
    number = int(row["index"].removesuffix(".0")) if "index" in row else None
    return _Entry(row.get("name", ""), _read_color(color), number)


def _read_plain_line(line: str) -> _Entry:
    """Read a line that has a name and a color in either order, or raise a ValueError."""
    text = line.strip().strip(",;:").replace('"', "")
    matches = [match for match in (_COLOR_FIRST.fullmatch(text), _NAME_FIRST.fullmatch(text)) if match]
    if len(matches) != 1:
        raise ValueError("the line fits neither pattern, or both")
    name = (matches[0]["name"] or "").strip()
    if re.match(r"\d+[\s,;]", name):
        raise ValueError("of four numbers in a row, the first three or the last three may be the color")
    return _Entry(name, _read_color(matches[0]["color"]))


def _read_color(text: str) -> int:
    """Return a color as 0xRRGGBB, or raise a ValueError."""
    match = re.fullmatch(_RGB, text.strip("()[] "))
    if match:
        red, green, blue = map(int, match.groups())
    else:
        red, green, blue = ImageColor.getrgb(text)[:3]
    if max(red, green, blue) > 255:
        raise ValueError("a color's numbers go up to 255")
    return red << 16 | green << 8 | blue
