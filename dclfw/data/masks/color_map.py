"""The table that says which color of a mask is which class."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ImageColor

from dclfw.base.errors import UserError
from dclfw.base.files import read_text
from dclfw.core.geometry import IGNORE

_COLUMNS = {
    **{name: name[0] for name in ("r", "red", "g", "green", "b", "blue")},
    **dict.fromkeys(("color", "colour", "hex", "rgb"), "color"),
    **dict.fromkeys(("name", "class", "label", "classname", "category"), "name"),
    **dict.fromkeys(("id", "index", "classid"), "index"),
}
_FARTHEST, _MOST_BLURRED = 40, 0.2
_HEX = re.compile(r"#[0-9a-fA-F]{6}")
_NUMBER = r"(\d{1,5})(?:\.0+)?"
_RGB = r"[\s,;]+".join([_NUMBER] * 3)
_COLOR_FIRST = re.compile(rf"(?P<color>{_RGB}|{_HEX.pattern})(?:[\s,;]+(?P<name>.*))?")
_NAME_FIRST = re.compile(rf"(?P<name>.*?)[\s,;:]+(?P<color>{_RGB}|{_HEX.pattern})")
_FORM = "Each line must be a class and its color, such as `road 128 64 128`, or a row under the header name,r,g,b."


class ColorMap(NamedTuple):
    """The class of each color, as 0xRRGGBB, and the name of each class."""

    path: Path
    classes: dict[int, int]
    names: dict[int, str]

    def decode(self, pixels: np.ndarray, origin: Path, nearest: bool = False) -> np.ndarray:
        """Turn RGB (H, W, 3) into classes (H, W). A color that is not listed is an error.

        With ``nearest``, a color may be a little off, and the few pixels on blurred edges are ignored.
        """
        colors, classes = np.array(sorted(self.classes.items())).T
        packed = pixels.astype(np.int64) @ np.array([1 << 16, 1 << 8, 1])
        if nearest:
            found, inverse = np.unique(packed, return_inverse=True)
            own, listed = (values[:, None] >> (16, 8, 0) & 255 for values in (found, colors))
            distances = ((own[:, None] - listed) ** 2).sum(axis=-1)
            packed = np.where(distances.min(axis=1) < _FARTHEST**2, colors[distances.argmin(axis=1)], -1)[inverse]
            packed = packed.reshape(pixels.shape[:2])
            if (packed < 0).mean() < _MOST_BLURRED:
                return np.where(packed < 0, IGNORE, classes[colors.searchsorted(packed)])
        places = colors.searchsorted(packed).clip(max=len(colors) - 1)
        if (unknown := colors[places] != packed).any():
            raise UserError(
                f"{origin} has {unknown.sum()} pixel(s) of colors that {self.path} does not list, such as "
                f"{tuple(pixels[unknown][0].tolist())}. Add them, or save the masks without smoothing."
            )
        return classes[places]


def read_color_map(path: Path) -> ColorMap:
    """Classes are numbered from 0 in the order of their lines, unless a column ``id`` numbers them.

    Lines that share a name are one class.
    """
    classes: dict[int, int] = {}
    names: dict[int, str] = {}
    header: tuple[str, list[str | None]] | None = None
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip(' \t,;"\xa0') or line.startswith("sep=") or re.match(r"\s*#(?![0-9a-fA-F]{6}\b)", line):
            continue
        if not classes and (found := _header(line)):
            header = found
            continue
        try:
            name, color, index = _row(line, *header) if header else _plain_line(line)
        except ValueError:
            raise UserError(f"{path}, line {number}: cannot read {line.strip()!r}. {_FORM}") from None
        if index is None:
            index = next((known for known in names if name and names[known] == name), len(names))
        if classes.setdefault(color, index) != index:
            raise UserError(f"{path}, line {number}: an earlier class has this color. Give each color one class.")
        names.setdefault(index, name or str(index))
    if not classes:
        raise UserError(f"{path} lists no colors. {_FORM}")
    return ColorMap(path, classes, names)


def _header(line: str) -> tuple[str, list[str | None]] | None:
    """The delimiter and each column's role, if the line is a header."""
    for delimiter in ",;\t| ":
        roles = [_COLUMNS.get(re.sub(r"[\s_-]", "", cell).lower()) for cell in _cells(line, delimiter)]
        if {"r", "g", "b"} <= set(roles) or {"name", "color"} <= set(roles):
            return delimiter, roles
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _row(line: str, delimiter: str, roles: list[str | None]) -> tuple[str, int, int | None]:
    cells = _cells(line, delimiter)
    if any(cells[len(roles) :]):
        raise ValueError
    row = dict(zip(roles, cells + [""] * len(roles), strict=False))
    color = " ".join(row[channel] for channel in "rgb") if row.keys() >= set("rgb") else row["color"]
    return row.get("name", ""), _color(color), int(row["index"].removesuffix(".0")) if "index" in row else None


def _plain_line(line: str) -> tuple[str, int, None]:
    text = line.strip().strip(",;:").replace('"', "")
    matches = [match for pattern in (_COLOR_FIRST, _NAME_FIRST) if (match := pattern.fullmatch(text))]
    # Four numbers in a row fit both patterns, and either end may be the color.
    if len(matches) != 1 or re.match(r"\d+[\s,;]", name := (matches[0]["name"] or "").strip()):
        raise ValueError
    return name, _color(matches[0]["color"]), None


def _color(text: str) -> int:
    if match := re.fullmatch(_RGB, text.strip("()[] ")):
        red, green, blue = map(int, match.groups())
    else:
        red, green, blue = ImageColor.getrgb(text)[:3]
    if max(red, green, blue) > 255:
        raise ValueError
    return red << 16 | green << 8 | blue
