"""Rasterizing the outline of a COCO object, which is a list of polygons or a run-length mask."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import optional

_FARTHEST_POINT = 16  # in image sides from the corner
_FEWEST_COORDINATES = 6  # of a polygon with an area. pycocotools would take four numbers for a box.

# In compressed run lengths, each character holds five bits of a number, and one that says whether more follow.
_FIRST_CHARACTER = ord("0")
_VALUE_BITS = 0b011111
_SIGN_BIT = 0b010000
_MORE_BIT = 0b100000


def pycocotools_masks() -> Any:
    """Return ``pycocotools.mask``, which is an optional dependency."""
    optional("pycocotools", "detection", "Working with COCO's masks or average precision")
    from pycocotools import mask

    return mask


def whole_number(value: Any) -> int:
    """Return a number of a JSON file as an integer, also if it is written as 7.0 or "7"."""
    if not float(value).is_integer():
        raise ValueError(f"{value} is not a whole number")
    return int(float(value))


def rasterized(outline: Any, width: int, height: int) -> Tensor:
    """Return an outline as a boolean mask (H, W). It is checked first, since pycocotools' C code trusts its input."""
    masks = pycocotools_masks()
    if isinstance(outline, dict):
        runs = {"size": [height, width], "counts": _checked_runs(outline, width, height)}
        encoded = masks.frPyObjects(runs, height, width)
    else:
        polygons = _checked_polygons(outline, width, height)
        if not polygons:
            return torch.zeros(height, width, dtype=torch.bool)
        encoded = masks.merge(masks.frPyObjects(polygons, height, width))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # it uses NumPy 1's protocol
        return torch.from_numpy(np.ascontiguousarray(masks.decode(encoded), dtype=bool))


def _checked_runs(outline: dict[str, Any], width: int, height: int) -> list[int]:
    """Return the lengths of a mask's runs, which must fill the image."""
    if [whole_number(side) for side in outline["size"]] != [height, width]:
        raise ValueError(f"its size is {outline['size']}, not {[height, width]}")
    counts = outline["counts"]
    lengths = _decompressed(counts) if isinstance(counts, str) else [whole_number(count) for count in counts]
    if sum(lengths) != width * height or min(lengths) < 0:
        raise ValueError("its runs do not add up to the image")
    return lengths


def _checked_polygons(outline: Any, width: int, height: int) -> list[list[float]]:
    """Return the polygons that have an area, each as x0, y0, x1, y1 and so on."""
    if not isinstance(outline[0], list):  # one polygon without a list around it
        outline = [outline]
    polygons = []
    for points in outline:
        coordinates = np.array(points, float).ravel()
        is_near = (np.abs(coordinates) < _FARTHEST_POINT * max(width, height)).all()
        if len(coordinates) % 2 or not is_near:
            raise ValueError("a polygon is not pairs of x and y near the image")
        if len(coordinates) >= _FEWEST_COORDINATES:
            polygons.append(coordinates.tolist())
    return polygons


def _decompressed(text: str) -> list[int]:
    """Return the run lengths in COCO's compressed text."""
    lengths: list[int] = []
    value = 0
    shift = 0
    for character in text:
        code = ord(character) - _FIRST_CHARACTER
        value |= (code & _VALUE_BITS) << shift
        shift += 5
        if code & _MORE_BIT:
            continue
        if code & _SIGN_BIT:
            value -= 1 << shift
        if len(lengths) > 2:  # from the fourth on, a length is stored as its difference from the last but one
            value += lengths[-2]
        lengths.append(value)
        value = 0
        shift = 0
    return lengths
