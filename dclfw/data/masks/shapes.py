"""Masks that a labelling tool keeps as shapes. A tool's module turns its files into ``Drawing``s."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from dclfw.base.errors import UserError
from dclfw.base.files import read_text
from dclfw.core.geometry import IGNORE
from dclfw.data.files import decode, parts
from dclfw.data.masks.source import Masks

_LINE_WIDTH = 10  # in pixels, as LabelMe draws its lines and points
_POINT_RADIUS = 5
_FARTHEST = 16  # image sides from the corner


class Shape(NamedTuple):
    """One thing that was drawn."""

    number: int
    """Its class, or ``IGNORE``."""
    kind: Literal["polygon", "circle", "line", "point", "pixels"]
    points: np.ndarray
    """(K, 2), each x and y in pixels. A circle has its center and a point on it, and ``pixels`` have their corner."""
    pixels: np.ndarray | None = None
    """(h, w), boolean."""

    def area(self) -> float:
        """Return about how many pixels it covers."""
        if self.pixels is not None:
            return float(np.count_nonzero(self.pixels))
        x, y = self.points.T
        return abs(float(x @ np.roll(y, 1) - y @ np.roll(x, 1))) / 2


class Drawing(NamedTuple):
    """The shapes of one image, of which the later lie over the earlier."""

    size: tuple[int, int]
    """The width and height of the picture that they were drawn on."""
    shapes: Sequence[Shape]


class ShapeMasks(Masks):
    """Draws each image's shapes on the background. A subclass implements :meth:`drawing`."""

    def drawing(self, mask: Path, image: Path) -> Drawing:
        """Return the shapes that the file ``mask`` has for an image file."""
        raise NotImplementedError

    def drawn(self, mask: Path, image: Path) -> np.ndarray:
        file, part = parts.split(image)
        if part.plane:
            raise UserError(f"{mask} does not say for which plane of the stack {file} it is. Save a stack of masks.")
        with blaming(mask):
            size, shapes = self.drawing(mask, file)
            rows, cols = (part.cell or parts.Cell(0, 1, 0, 1)).box(*size)
            extent = cols.stop - cols.start, rows.stop - rows.start
            if math.prod(extent) > decode.MAX_PIXELS:
                raise ValueError(f"its size of {size[0]} x {size[1]} is over the limit of {decode.MAX_PIXELS} pixels")
            canvas = Image.new("I", extent)
            for shape in shapes:
                if not (np.abs(shape.points) < _FARTHEST * max(size)).all():
                    raise ValueError("a shape's points are not near the image")
                _draw(ImageDraw.Draw(canvas), shape._replace(points=np.floor(shape.points) - (cols.start, rows.start)))
        return self._ignoring(np.array(canvas))


def larger_first(shapes: Sequence[Shape]) -> list[Shape]:
    """Return shapes that have no order so that the smaller lie over the larger, and the ignored under all."""
    return sorted(shapes, key=lambda shape: (shape.number != IGNORE, -shape.area()))


def corners_of(first: Sequence[float], opposite: Sequence[float]) -> np.ndarray:
    """Return a rectangle as a polygon (4, 2)."""
    (left, top), (right, bottom) = first, opposite
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], float)


def read_json(path: Path) -> Any:
    """Return the content of a JSON file."""
    try:
        return json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}. Repair the file.") from error


def read_json_that_may_have(key: str, path: Path) -> Any:
    """Return the content of a file that may be a tool's. It is None for JSON Lines, or without the tool's ``key``."""
    try:
        text = read_text(path)
    except UserError:
        return None
    if not re.search(rf'"{key}"\s*:', text):
        return None
    try:
        return read_json(path)
    except UserError as error:
        if isinstance(error.__cause__, json.JSONDecodeError) and error.__cause__.msg == "Extra data":
            return None
        raise


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn an error in the block into one that names a file of shapes."""
    try:
        yield
    except UserError:
        raise
    except (AttributeError, LookupError, OSError, OverflowError, TypeError, ValueError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise UserError(f"Cannot read the labels in {path}: {reason}. Repair or remove the file.") from error


def _draw(draw: ImageDraw.ImageDraw, shape: Shape) -> None:
    points = [(float(x), float(y)) for x, y in shape.points]
    if not points:
        return
    if shape.pixels is not None:
        draw.bitmap((int(points[0][0]), int(points[0][1])), Image.fromarray(shape.pixels), shape.number)
    elif shape.kind == "line":
        draw.line(points, shape.number, _LINE_WIDTH)
    elif shape.kind in ("circle", "point"):
        radius = math.dist(*points) if shape.kind == "circle" else _POINT_RADIUS
        for x, y in points[:1] if shape.kind == "circle" else points:
            draw.ellipse((x - radius, y - radius, x + radius, y + radius), shape.number, shape.number)
    elif len(points) > 2:
        draw.polygon(points, shape.number, shape.number)
