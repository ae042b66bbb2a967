"""LabelMe's files: a JSON file of shapes for each image."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from dclfw.core.geometry import IGNORE
from dclfw.data.files import decode
from dclfw.data.masks.class_names import NAME_FILES
from dclfw.data.masks.shapes import Drawing, Shape, ShapeMasks, blaming, corners_of, read_json, read_json_that_may_have
from dclfw.data.masks.source import MaskFiles, MaskOptions

LIST = "labels.txt"
_IGNORED = "__ignore__"


class LabelMeMasks(ShapeMasks):
    """Shapes are drawn in the file's order, as LabelMe draws them."""

    def __init__(self, files: MaskFiles, options: MaskOptions) -> None:
        super().__init__(files, options)
        found: set[str] = set()
        paths = dict.fromkeys(files.masks[index] for index in range(len(files.masks)))
        for path in tqdm(paths, "Reading the labels", unit="file", delay=2, leave=False):
            with blaming(path):
                found.update(str(shape["label"]).strip() for shape in read_json(path)["shapes"])
        names = sorted(found - {_IGNORED}, key=lambda name: (name.casefold(), name))
        self._numbers = {_IGNORED: IGNORE, **self._number_classes(names, (LIST, *NAME_FILES))}
        self.notes.append("The masks are drawn from LabelMe's shapes. What lies in none is the background.")

    def drawing(self, mask: Path, image: Path) -> Drawing:
        content = read_json(mask)
        size = content.get("imageWidth"), content.get("imageHeight")
        width, height = map(int, size if all(size) else decode.upright_size(image))
        return Drawing((width, height), [self._shape(entry) for entry in content["shapes"]])

    def _shape(self, entry: dict[str, Any]) -> Shape:
        number = self._numbers[str(entry["label"]).strip()]
        points = np.array(entry["points"], float).reshape(-1, 2)
        kind: Any = entry.get("shape_type") or "polygon"
        if kind == "mask":
            with Image.open(io.BytesIO(base64.b64decode(entry["mask"]))) as picture:
                return Shape(number, "pixels", points, np.array(picture.convert("L")) > 0)
        if kind == "rectangle" and len(points) == 2:
            return Shape(number, "polygon", corners_of(*points))
        if kind in ("polygon", "rectangle", "rotation", "oriented_rectangle"):
            return Shape(number, "polygon", points)
        if kind in ("line", "linestrip"):
            return Shape(number, "line", points)
        if kind in ("circle", "point", "points"):
            return Shape(number, "circle" if kind == "circle" else "point", points)
        raise ValueError(f"it has a shape of the unknown type {kind}")


def is_labelme(path: Path) -> bool:
    """Tell whether a JSON file is LabelMe's, and has a shape."""
    content = read_json_that_may_have("shapes", path)
    return isinstance(content, dict) and isinstance(content.get("shapes"), list) and bool(content["shapes"])
