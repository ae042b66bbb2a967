"""YOLO's segment files: a text file for each image, with a class and a polygon in each line."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from yaml.constructor import ConstructorError

from dclfw.base.errors import UserError
from dclfw.base.files import read_text
from dclfw.core.geometry import IGNORE
from dclfw.data.files import decode
from dclfw.data.masks.class_names import NAME_FILES, read_names
from dclfw.data.masks.shapes import Drawing, Shape, ShapeMasks, corners_of, larger_first
from dclfw.data.masks.source import BACKGROUND, MaskFiles, MaskOptions

_BOX_NUMBERS = 4
_POSE_MARGIN = 0.01
_FARTHEST = 2  # image sides. Larger numbers are pixels, and no shares.


class YoloMasks(ShapeMasks):
    """YOLO's class 0 is the class 1 here, as 0 is the background. An object with only a box is ignored."""

    def __init__(self, files: MaskFiles, options: MaskOptions) -> None:
        super().__init__(files, options)
        names = self._listed_names()
        if names:
            self.names = {0: BACKGROUND, **{number + 1: name for number, name in sorted(names.items())}}
        self.notes.append("The masks are drawn from YOLO's polygons. Its classes are counted from 1, after background.")

    def drawing(self, mask: Path, image: Path) -> Drawing:
        size = decode.upright_size(image)
        shapes = []
        for number, points in _objects(mask):
            if self.names and number + 1 not in self.names:
                raise ValueError(f"its class {number} is not one of the {len(self.names) - 1} that are listed")
            if points.size == _BOX_NUMBERS:
                center, sides = points * size
                shapes.append(Shape(IGNORE, "polygon", corners_of(center - sides / 2, center + sides / 2)))
            else:
                shapes.append(Shape(number + 1, "polygon", points * size))
        return Drawing(size, larger_first(shapes))

    def _listed_names(self) -> dict[int, str]:
        for path, settings in settings_among(self.files.root, self.files.others):
            self.used_files.append(path)
            names = settings["names"]
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            return {int(number): str(name) for number, name in pairs}
        if (listed := self.files.list_among(NAME_FILES)) is None:
            return {}
        self.used_files.append(listed)
        return read_names(self.files.root / listed)


def has_polygons(path: Path) -> bool:
    """Tell whether a text file has YOLO's polygons, and not only boxes or something else."""
    with suppress(UserError, ValueError):
        return any(not _is_box_or_pose(points) for _, points in _objects(path))
    return False


def _is_box_or_pose(points: np.ndarray) -> bool:
    """Tell whether a line's first four numbers are a box around any other points. An unseen keypoint is at 0.

    A small polygon fits into such a box too, but then so does its second point, which would be the box's sides.
    """
    center, sides, *_ = points
    is_inside = (np.abs(points - center) <= sides / 2 + _POSE_MARGIN).all(axis=1)
    is_unseen = ~points.any(axis=1)
    return points.size == _BOX_NUMBERS or bool((is_inside | is_unseen)[2:].all() and not is_inside[1])


def settings_among(root: Path, others: Sequence[str]) -> list[tuple[str, dict[str, Any]]]:
    """Return the path and the content of each YAML file in the root that names classes, as ``data.yaml`` does."""
    found = []
    for path in others:
        if "/" not in path and path.lower().endswith((".yaml", ".yml")):
            settings = _settings_in(root / path)
            if isinstance(settings, dict) and isinstance(settings.get("names"), list | dict):
                found.append((path, settings))
    return found


def _settings_in(path: Path) -> Any:
    """Return the content of a YAML file that speaks of names, and None for any other file."""
    try:
        text = read_text(path)
    except UserError:
        return None
    try:
        return yaml.safe_load(text) if re.search(r'\bnames"?\s*:', text) else None
    except ConstructorError:  # it holds Python's objects, so it is another program's
        return None
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}. Repair the file.") from error


def _objects(path: Path) -> list[tuple[int, np.ndarray]]:
    """Return each line's class, and its points (K, 2) as shares of the image's sides. A last, odd number is a score."""
    objects = []
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        number, *shares = map(float, line.split())
        points = np.array(shares[: len(shares) // 2 * 2]).reshape(-1, 2)
        if not number.is_integer() or number < 0 or len(points) < 2 or not (np.abs(points) < _FARTHEST).all():
            raise ValueError(f"line {line_number} is not a class followed by points from 0 to 1")
        objects.append((int(number), points))
    return objects
