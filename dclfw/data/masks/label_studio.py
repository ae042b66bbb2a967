"""Label Studio's JSON export: one file of tasks, with brush strokes and polygons."""

import pickle
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dclfw.data.files import decode, formats
from dclfw.data.masks.shapes import Drawing, Shape, ShapeMasks, blaming, larger_first, read_json_that_may_have
from dclfw.data.masks.source import MaskFiles, MaskOptions

_LABEL_KEYS = ("brushlabels", "polygonlabels", "labels")
_CHANNELS = 4  # a stroke is stored as RGBA


class Task(NamedTuple):
    """One image of an export."""

    number: int
    image: str
    """The image's path or URL on Label Studio's server."""
    regions: list[dict[str, Any]] | None
    """The strokes and polygons of its last annotation, or None if it has no annotation."""


class LabelStudioMasks(ShapeMasks):
    """Smaller regions lie over larger ones. ``regions`` has those of each image file."""

    def __init__(self, files: MaskFiles, options: MaskOptions, regions: Mapping[Path, list[dict[str, Any]]]) -> None:
        super().__init__(files, options)
        found = {region["name"] for own in regions.values() for region in own}
        self._numbers = self._number_classes(sorted(found, key=lambda name: (name.casefold(), name)))
        # Packed, because millions of small Python objects would be copied into every loader worker.
        self._regions = {image: pickle.dumps(own) for image, own in regions.items()}
        self.notes.append("The masks are drawn from Label Studio's regions. What lies in none is the background.")

    def drawing(self, mask: Path, image: Path) -> Drawing:
        regions = pickle.loads(self._regions[image])
        sizes = [(int(region["original_width"]), int(region["original_height"])) for region in regions]
        size = sizes[0] if sizes else decode.upright_size(image)
        return Drawing(size, larger_first([self._shape(region, size) for region in regions]))

    def _shape(self, region: dict[str, Any], size: tuple[int, int]) -> Shape:
        number = self._numbers[region["name"]]
        if "rle" not in region:
            return Shape(number, "polygon", np.array(region["points"], float).reshape(-1, 2) * size / 100)
        alpha = _decoded(region["rle"], size)[..., -1]
        return Shape(number, "pixels", np.zeros((1, 2)), alpha > alpha.max() // 2)


def tasks_in(path: Path) -> list[Task]:
    """Return the tasks of an export in the format JSON or JSON-MIN, and none for any other file."""
    content = read_json_that_may_have("annotations", path) or read_json_that_may_have("annotation_id", path)
    if not isinstance(content, list) or not all(isinstance(task, dict) and "id" in task for task in content):
        return []
    if not any("annotations" in task or "annotation_id" in task for task in content):
        return []
    with blaming(path):
        tasks = [(task, image_in(task.get("data", task))) for task in content]
        return [Task(int(task["id"]), image, _regions(task)) for task, image in tasks if image]


def image_in(fields: Mapping[str, Any]) -> str | None:
    """Return the field of a task that names its image."""
    texts = (value for value in fields.values() if isinstance(value, str))
    return next((text for text in texts if any(map(formats.is_listed, (text, text.partition("?")[0])))), None)


def _regions(task: dict[str, Any]) -> list[dict[str, Any]] | None:
    if "data" not in task:
        entries = [entry for value in task.values() if isinstance(value, list) for entry in value]
        return list(_labelled(entries)) if task.get("annotation_id") else None
    annotations = [own for own in task.get("annotations") or () if not own.get("was_cancelled")]
    if not annotations:
        return None
    # A region and its label may be two results, which then share their id.
    merged: dict[object, dict[str, Any]] = {}
    for place, result in enumerate(annotations[-1]["result"]):
        merged.setdefault(result.get("id", place), {}).update({**result, **result.get("value", {})})
    return list(_labelled(list(merged.values())))


def _labelled(entries: list[Any]) -> Iterator[dict[str, Any]]:
    for entry in entries:
        if isinstance(entry, dict) and ("rle" in entry or "points" in entry):
            names = next((entry[key] for key in _LABEL_KEYS if entry.get(key)), ["object"])
            kept = {key: entry[key] for key in ("rle", "points", "original_width", "original_height") if key in entry}
            yield {**kept, "name": str(names[0]).strip()}


def _decoded(content: list[int], size: tuple[int, int]) -> np.ndarray:
    """Return a stroke (H, W, 4) from its packed runs.

    The bits begin with the count of the values (32), the width of a value (5) and four widths of a run's length (4
    each). A run says whether it repeats one value (1), which of those widths it uses (2), its length, and its values.
    """
    bits = (np.unpackbits(np.array(content, np.uint8)) + ord("0")).tobytes()
    position = 0

    def read(width: int) -> int:
        nonlocal position
        position += width
        if position > len(bits):
            raise ValueError("a brush stroke is cut short")
        return int(bits[position - width : position], 2)

    count = read(32)
    if count != _CHANNELS * size[0] * size[1] or count > _CHANNELS * decode.MAX_PIXELS:
        raise ValueError("a brush stroke does not have its image's size")
    value_width = read(5) + 1
    length_widths = [read(4) + 1 for _ in range(4)]
    values = np.zeros(count, np.uint8)
    start = 0
    while start < count:
        repeats = read(1)
        length = read(length_widths[read(2)]) + 1
        values[start : start + length] = read(value_width) if repeats else [read(value_width) for _ in range(length)]
        start += length
    return values.reshape(size[1], size[0], _CHANNELS)
