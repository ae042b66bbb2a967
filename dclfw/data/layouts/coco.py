"""COCO: boxes, polygons and run-length masks in JSON."""

import json
import math
import os
import pickle
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.base.files import read_text
from dclfw.core.geometry import IGNORE
from dclfw.data.discovery.words import SPLIT_NAMES
from dclfw.data.files import decode
from dclfw.data.files.listing import unused
from dclfw.data.files.source import FileSource, Objects, Paths
from dclfw.data.layouts.base import Layout

_FLAGS = {None: False, 0: False, "0": False, "false": False, 1: True, "1": True, "true": True}


class _Object(NamedTuple):
    box: tuple[float, float, float, float]
    number: int
    area: float
    crowd: bool
    outline: Any


class CocoSource(FileSource):
    """The images that one JSON file lists. Classes are numbered from 1 in the order of their ids.

    Args:
        file: The JSON file.
        folder: The folder of its images.
        categories: The name of each id, if the numbers are to be those of another file.
    """

    def __init__(self, file: Path, folder: Path, categories: dict[int, str] | None = None) -> None:
        self._file, self.folder = file, folder
        content = _read_json(file)
        own = {}
        for position, entry in enumerate(content["categories"]):
            with self._entry("categories", position):
                own[_integer(entry["id"])] = str(entry["name"]).strip()
        self.categories: dict[int, str] = dict(sorted(own.items())) if categories is None else categories
        if strange := sorted(own.items() - self.categories.items()):
            raise UserError(
                f"{file} has the category {strange[0][0]} '{strange[0][1]}', which the training file has not. "
                "Give all splits the same categories."
            )
        numbers = {id_: number for number, id_ in enumerate(self.categories, 1)}

        images: dict[str, tuple[str, tuple[int, int], list[_Object]]] = {}
        for position, entry in enumerate(content["images"]):
            with self._entry("images", position):
                if (key := _key(entry["id"])) in images:
                    raise ValueError(f"an earlier image has the id {key}")
                size = _integer(entry["width"]), _integer(entry["height"])
                images[key] = entry["file_name"].strip().replace("\\", "/"), size, []
        outlined = []
        for position, entry in enumerate(content["annotations"]):
            with self._entry("annotations", position):
                if (key := _key(entry["image_id"])) not in images:
                    raise ValueError(f"no image has the id {key}")
                images[key][2].append(_object(entry, numbers))
                outlined.append(bool(entry.get("segmentation")))
        # By id, because average precision settles ties between images in that order.
        rows = [images[key] for key in sorted(images, key=lambda key: (len(key), key))]
        if not rows:
            raise UserError(f"{file} lists no images.")
        if missing := [name for name, _, _ in rows if not (folder / name).is_file()]:
            raise UserError(
                f"{len(missing)} image(s) that {file} lists are missing, such as {folder / missing[0]}. "
                "Add them, or take them out of the file."
            )
        names = {0: "background", **dict(enumerate(self.categories.values(), 1))}
        super().__init__(Paths((name for name, _, _ in rows), folder), names)
        # Packed, because millions of small Python objects would be copied into every loader worker.
        self._records = [pickle.dumps(row[1:]) for row in rows]
        self.labelled = any(outlined)
        if self.labelled:
            pycocotools_masks()

    def objects(self, index: int, with_masks: bool = False) -> Objects:
        size, found = self._record(index)
        crowd = torch.tensor([item.crowd for item in found], dtype=torch.bool)
        masks = torch.zeros(len(found), size[1], size[0], dtype=torch.bool) if with_masks else None
        if masks is not None:
            for mask, item in zip(masks, found, strict=True):
                mask.copy_(self._mask(item, size, index))
        return Objects(
            torch.tensor([item.box for item in found], dtype=torch.float64).reshape(-1, 4),
            torch.tensor([item.number for item in found], dtype=torch.long),
            torch.tensor([item.area for item in found], dtype=torch.float64),
            crowd,
            torch.zeros_like(crowd),
            masks,
        )

    def label_file(self, index: int) -> Path:
        return self._file

    def labels(self, index: int) -> Tensor:
        """Smaller objects are drawn over larger ones. Crowds are ignored, as is the box of an object without a mask."""
        size, found = self._record(index)
        labels = torch.zeros(size[1], size[0], dtype=torch.long)
        for item in sorted(found, key=lambda item: -item.area):
            labels.masked_fill_(
                self._mask(item, size, index), item.number if item.outline and not item.crowd else IGNORE
            )
        return labels

    def _record(self, index: int) -> tuple[tuple[int, int], list[_Object]]:
        size, found = pickle.loads(self._records[index])
        decode.check_size(self.path(index), size, self._file)
        return size, found

    def _mask(self, item: _Object, size: tuple[int, int], index: int) -> Tensor:
        x0, y0, x1, y1 = item.box
        try:
            return _rasterized(item.outline or [[x0, y0, x1, y0, x1, y1, x0, y1]], *size)
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{self._file} has a segmentation for {self.path(index).name} that is neither a list of polygons nor "
                f"a run-length mask of the image ({error}). Repair or remove it."
            ) from error

    @contextmanager
    def _entry(self, section: str, position: int) -> Iterator[None]:
        try:
            yield
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
            reason = f"it has no {error}" if isinstance(error, KeyError) else str(error)
            raise UserError(f"{self._file}, {section}[{position}]: {reason}. Repair or remove the entry.") from error


class CocoLayout(Layout):
    """``annotations/instances_<split>*.json`` with a folder of images each, or a JSON file in each split's folder."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._sources: dict[str, CocoSource | None] = {}

    def images(self, split: str) -> CocoSource | None:
        if split not in self._sources:
            train = None if split == "train" else self.images("train")
            found = coco_files(self.root, split)
            self._sources[split] = found and CocoSource(*found, None if train is None else train.categories)
        return self._sources[split]

    def describe(self) -> str:
        files = [found[0] for split in ("train", "val", "test") if (found := coco_files(self.root, split))]
        return f"COCO, with {', '.join(file.relative_to(self.root).as_posix() for file in files)}"

    def left_out(self) -> dict[str, list[str]]:
        used: dict[Path, set[str]] = {}
        for source in filter(None, map(self.images, ("train", "val", "test"))):
            used.setdefault(source.folder, set()).update(map(os.fsdecode, source.names()))
        found: dict[str, list[str]] = {}
        for folder, names in used.items():
            for reason, own in unused(folder, names, "images that no annotation file lists").items():
                found.setdefault(reason, []).extend(name for name in own if not name.endswith(".coco.json"))
        return {reason: names for reason, names in found.items() if names}

    def with_objects(self, split: str) -> FileSource | None:
        return self.images("train" if split == "trainval" else split)


def coco_files(root: Path, split: str) -> tuple[Path, Path] | None:
    """A split's JSON file and its folder of images. Where nothing is named train, the only set stands in for it."""
    if any(root.glob("train*/")) or any(root.glob("images/train*/")) or _named(root, SPLIT_NAMES["train"]):
        return _named(root, SPLIT_NAMES[split])
    return _named(root, (*SPLIT_NAMES["val"], "default")) if split == "train" else None


def _named(root: Path, names: Sequence[str]) -> tuple[Path, Path] | None:
    """Of several years, the newest."""
    for name in names:
        if os.path.isfile(beside := root / name / "_annotations.coco.json"):  # noqa: PTH113
            return beside, beside.parent
        patterns = (f"instances_{name}.json", f"instances_{name}[0-9][0-9][0-9][0-9].json", f"{name}.json")
        files = [file for pattern in patterns for file in sorted(root.glob(f"annotations/{pattern}"), reverse=True)]
        for file in files:
            own = file.stem.removeprefix("instances_")
            for folder in (root / own, root / "images" / own, root / name, root / "images" / name):
                if folder.is_dir():
                    return file, folder
        # A folder of images that is divided by splits has none for this one.
        if files and (root / "images").is_dir() and not any(any(root.glob(f"images/{own}*/")) for own in SPLIT_NAMES):
            return files[0], root / "images"
    return None


def pycocotools_masks() -> Any:
    """``pycocotools.mask``, which is an optional dependency."""
    try:
        from pycocotools import mask
    except ImportError as error:
        raise UserError(
            'COCO masks and average precision need pycocotools. In a clone of dclfw, run: pip install ".[detection]"'
        ) from error
    return mask


def _read_json(file: Path) -> dict[str, list[Any]]:
    try:
        content = json.loads(read_text(file))
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(f"{file} is not valid JSON: {error}. Repair the file.") from error
    for section in ("images", "annotations", "categories"):
        if not isinstance(content, dict) or not isinstance(content.get(section), list):
            raise UserError(
                f"{file} is not a COCO instances file: it needs a list '{section}'. "
                "To use the images without labels, give their own folder as the root."
            )
    return content


def _object(entry: dict[str, Any], numbers: dict[int, int]) -> _Object:
    if (category := _integer(entry["category_id"])) not in numbers:
        raise ValueError(f"no category has the id {category}")
    box = [float(value) for value in entry["bbox"]] if isinstance(entry["bbox"], list) else []
    if len(box) != 4 or not math.isfinite(sum(box)) or min(box[2:]) < 0:
        raise ValueError(f"bbox must be [x, y, width, height], not {entry['bbox']}")
    if entry.get("iscrowd") not in _FLAGS:
        raise ValueError(f"iscrowd must be 0 or 1, not {entry['iscrowd']!r}")
    x, y, width, height = box
    area, crowd = float(entry.get("area") or width * height), _FLAGS[entry.get("iscrowd")]
    return _Object((x, y, x + width, y + height), numbers[category], area, crowd, entry.get("segmentation"))


def _integer(value: Any) -> int:
    if not float(value).is_integer():
        raise ValueError(f"{value} is not a whole number")
    return int(float(value))


def _key(id_: Any) -> str:
    """An image's id as text, so that 7, 7.0 and "7" are one image."""
    return str(int(id_) if isinstance(id_, float) and id_.is_integer() else id_).strip()


def _rasterized(outline: Any, width: int, height: int) -> Tensor:
    """(H, W) from polygons or run lengths. They are checked first, since pycocotools' C code trusts its input."""
    masks = pycocotools_masks()
    if isinstance(outline, dict):
        if [_integer(side) for side in outline["size"]] != [height, width]:
            raise ValueError(f"its size is {outline['size']}, not {[height, width]}")
        counts = outline["counts"]
        counts = _expanded(counts) if isinstance(counts, str) else [_integer(count) for count in counts]
        if sum(counts) != width * height or min(counts) < 0:
            raise ValueError("its runs do not add up to the image")
        runs = masks.frPyObjects({"size": [height, width], "counts": counts}, height, width)
    else:
        polygons = [
            np.array(points, float).ravel() for points in (outline if isinstance(outline[0], list) else [outline])
        ]
        if any(len(points) % 2 or not (np.abs(points) < 16 * max(width, height)).all() for points in polygons):
            raise ValueError("a polygon is not pairs of x and y near the image")
        # pycocotools would take four numbers for a box.
        if not (areas := [points.tolist() for points in polygons if len(points) >= 6]):
            return torch.zeros(height, width, dtype=torch.bool)
        runs = masks.merge(masks.frPyObjects(areas, height, width))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # its use of NumPy 1's protocol
        return torch.from_numpy(np.ascontiguousarray(masks.decode(runs), dtype=bool))


def _expanded(text: str) -> list[int]:
    """COCO's compressed run lengths: signed numbers in groups of five bits, from the fourth on as differences."""
    counts: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in text):
        value, shift = value | (code & 0x1F) << shift, shift + 5
        if not code & 0x20:
            value -= (1 << shift) if code & 0x10 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts
