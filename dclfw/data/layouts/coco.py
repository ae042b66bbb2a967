"""The layout of COCO: a JSON file for each split, with boxes and outlines."""

import math
import os
import pickle
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.core.geometry import IGNORE
from dclfw.data.discovery import words
from dclfw.data.discovery.sorting import SortedFiles
from dclfw.data.discovery.words import SPLIT_NAMES
from dclfw.data.discovery.written_paths import WrittenPaths
from dclfw.data.files import decode
from dclfw.data.files.listing import survey, unused
from dclfw.data.files.source import FileSource, Objects, Paths
from dclfw.data.layouts.base import SPLITS, Layout
from dclfw.data.layouts.coco_outlines import pycocotools_masks, rasterized, whole_number
from dclfw.data.masks.shapes import read_json, read_json_that_may_have
from dclfw.data.masks.source import MaskOptions

_EXPORTS = ("result.json", "annotations.json", "_annotations.coco.json")
_SECTIONS = ("images", "annotations", "categories")
_IS_CROWD = {None: False, 0: False, "0": False, "false": False, 1: True, "1": True, "true": True}


class CocoFiles(NamedTuple):
    """Where one split is."""

    annotations: Path
    """The JSON file."""
    folder: Path
    """The folder of the images."""


class _Object(NamedTuple):
    """One annotation."""

    box: tuple[float, float, float, float]
    class_number: int
    area: float
    is_crowd: bool
    outline: Any


class _Image(NamedTuple):
    """One image's entry, with its annotations."""

    name: str
    size: tuple[int, int]
    """Zeros for an image that Label Studio has exported without an annotation."""
    objects: list[_Object]


class CocoSource(FileSource):
    """The images that one JSON file lists. Classes are numbered from 1 in the order of their ids.

    Args:
        file: The JSON file.
        folder: The folder of its images.
        categories: The name of each id, if the classes are to have the numbers that another file gives them.
    """

    def __init__(self, file: Path, folder: Path, categories: dict[int, str] | None = None) -> None:
        self._file = file
        self.folder = folder
        content = _read_json(file)
        self.categories = self._read_categories(content["categories"], categories)
        images_by_id = self._read_images(content["images"])
        self._add_objects(content["annotations"], images_by_id)
        # By id, because average precision settles ties between images in that order.
        images = [images_by_id[id_] for id_ in sorted(images_by_id, key=lambda id_: (len(id_), id_))]
        images = self._located(images)
        class_names = dict(enumerate(("background", *self.categories.values())))
        super().__init__(Paths((image.name for image in images), folder), class_names)
        # Packed, because millions of small Python objects would be copied into every loader worker.
        self._records = [pickle.dumps(image) for image in images]
        has_outlines = any(item.outline for image in images for item in image.objects)
        self._masked = np.flatnonzero([has_outlines and any(image.size) for image in images])
        self.labelled = len(self._masked) == len(images)
        if has_outlines:
            pycocotools_masks()  # so that its absence is reported now, and not in a loader worker

    def objects(self, index: int, with_masks: bool = False) -> Objects:
        image = self._record(index)
        masks = None
        if with_masks:
            width, height = image.size
            masks = torch.zeros(len(image.objects), height, width, dtype=torch.bool)
            for number, item in enumerate(image.objects):
                masks[number] = self._mask(item, image)
        return Objects(
            boxes=torch.tensor([item.box for item in image.objects], dtype=torch.float64).reshape(-1, 4),
            classes=torch.tensor([item.class_number for item in image.objects], dtype=torch.long),
            areas=torch.tensor([item.area for item in image.objects], dtype=torch.float64),
            crowd=torch.tensor([item.is_crowd for item in image.objects], dtype=torch.bool),
            difficult=torch.zeros(len(image.objects), dtype=torch.bool),
            masks=masks,
        )

    def with_masks(self) -> np.ndarray:
        return self._masked

    def label_file(self, index: int) -> Path:
        return self._file

    def labels(self, index: int) -> Tensor:
        """Draw smaller objects over larger ones. Crowds are ignored, and so is the box of an object without a mask."""
        image = self._record(index)
        width, height = image.size
        labels = torch.zeros(height, width, dtype=torch.long)
        for item in sorted(image.objects, key=lambda item: -item.area):
            label = item.class_number if item.outline and not item.is_crowd else IGNORE
            labels.masked_fill_(self._mask(item, image), label)
        return labels

    def _record(self, index: int) -> _Image:
        image = pickle.loads(self._records[index])
        if not any(image.size):
            return image._replace(size=decode.upright_size(self.path(index)))
        decode.check_size(self.path(index), image.size, self._file)
        return image

    def _mask(self, item: _Object, image: _Image) -> Tensor:
        """Return an object's mask (H, W), or that of its box if the object has no outline."""
        x0, y0, x1, y1 = item.box
        try:
            return rasterized(item.outline or [[x0, y0, x1, y0, x1, y1, x0, y1]], *image.size)
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{self._file} has a segmentation for {Path(image.name).name} that is neither a list of polygons nor "
                f"a run-length mask of the image ({error}). Repair or remove it."
            ) from error

    def _read_categories(self, entries: list[Any], given: dict[int, str] | None) -> dict[int, str]:
        """Return the name of each category by its id. If some are ``given``, the file may have no others."""
        listed = {}
        for position, entry in enumerate(entries):
            with self._blaming("categories", position):
                listed[whole_number(entry["id"])] = str(entry["name"]).strip()
        if given is None:
            return dict(sorted(listed.items()))
        unknown = listed.items() - given.items()
        if unknown:
            id_, name = min(unknown)
            raise UserError(
                f"{self._file} has the category {id_} '{name}', which the training file has not. "
                "Give all splits the same categories."
            )
        return given

    def _read_images(self, entries: list[Any]) -> dict[str, _Image]:
        """Return the images by their ids, as yet without objects."""
        images: dict[str, _Image] = {}
        for position, entry in enumerate(entries):
            with self._blaming("images", position):
                id_ = _image_id(entry["id"])
                if id_ in images:
                    raise ValueError(f"an earlier image has the id {id_}")
                size = 0, 0
                if (entry["width"], entry["height"]) != (None, None):
                    size = whole_number(entry["width"]), whole_number(entry["height"])
                images[id_] = _Image(entry["file_name"].strip().replace("\\", "/"), size, [])
        return images

    def _add_objects(self, entries: list[Any], images: dict[str, _Image]) -> None:
        class_numbers = {id_: number for number, id_ in enumerate(self.categories, 1)}
        for position, entry in enumerate(entries):
            with self._blaming("annotations", position):
                id_ = _image_id(entry["image_id"])
                if id_ not in images:
                    raise ValueError(f"no image has the id {id_}")
                images[id_].objects.append(_read_object(entry, class_numbers))

    def _located(self, images: list[_Image]) -> list[_Image]:
        """Return the images by their paths here, where the file has those of a server or of another machine."""
        if not images:
            raise UserError(f"{self._file} lists no images.")
        names = {image.name: image.name if os.path.isfile(self.folder / image.name) else None for image in images}  # noqa: PTH113
        if not all(names.values()):
            paths = WrittenPaths(sorted(set(survey(self.folder).files()) - set(names.values())))
            names = {written: name or paths.find(written) for written, name in names.items()}
        uses = Counter(names.values())
        missing = [written for written, name in names.items() if name is None or uses[name] > 1]
        if missing:
            raise UserError(
                f"{len(missing)} image(s) that {self._file} lists are missing, such as {self.folder / missing[0]}. "
                "Add them, or take them out of the file."
            )
        return [image._replace(name=names[image.name] or image.name) for image in images]

    @contextmanager
    def _blaming(self, section: str, position: int) -> Iterator[None]:
        """Turn an error in the block into one that names an entry of the file."""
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
            self._sources[split] = self._source(split)
        return self._sources[split]

    def with_objects(self, split: str) -> FileSource | None:
        return self.images("train" if split == "trainval" else split)

    def describe(self) -> str:
        splits = [coco_files(self.root, split) for split in SPLITS]
        names = [files.annotations.relative_to(self.root).as_posix() for files in splits if files is not None]
        return f"COCO, with {', '.join(names)}"

    def left_out(self) -> dict[str, list[str]]:
        used_by_folder: dict[Path, set[str]] = defaultdict(set)
        for split in SPLITS:
            source = self.images(split)
            if source is not None:
                used_by_folder[source.folder].update(map(os.fsdecode, source.names()))
        left_out: dict[str, list[str]] = defaultdict(list)
        for folder, used in used_by_folder.items():
            for reason, paths in unused(folder, used, "images that no annotation file lists").items():
                left_out[reason] += [path for path in paths if not path.endswith(_EXPORTS)]
        return {reason: paths for reason, paths in left_out.items() if paths}

    def _source(self, split: str) -> CocoSource | None:
        train = None if split == "train" else self.images("train")
        files = coco_files(self.root, split)
        if files is None:
            return None
        return CocoSource(files.annotations, files.folder, None if train is None else train.categories)


def coco_files(root: Path, split: str) -> CocoFiles | None:
    """Return where a split is, if ``root`` has it. Where nothing is named train, the only set stands in for it."""
    has_train = any(root.glob("train*/")) or any(root.glob("images/train*/")) or _find(root, SPLIT_NAMES["train"])
    if has_train:
        return _find(root, SPLIT_NAMES[split])
    if split == "train":
        return _find(root, (*SPLIT_NAMES["val"], "default")) or _single_export(root)
    return None


def _single_export(root: Path) -> CocoFiles | None:
    """Return the one file in the root that Label Studio or another tool has exported, unless there are masks too."""
    for file in (root / name for name in _EXPORTS):
        content = read_json_that_may_have("file_name", file) if os.path.isfile(file) else None  # noqa: PTH113
        if isinstance(content, dict) and all(isinstance(content.get(section), list) for section in _SECTIONS):
            return None if _has_masks(root) else CocoFiles(file, root)
    return None


def _has_masks(root: Path) -> bool:
    """Tell whether the root, as a plain folder, has masks."""
    try:
        return bool(SortedFiles(root, {}, MaskOptions()).masks)
    except UserError:  # any that there are need a flag, which the folder's layout will name
        return any(words.has_any(words.words_of(path), words.MASK) for path in survey(root).files())


def _find(root: Path, split_names: Sequence[str]) -> CocoFiles | None:
    """Return the files of the split that has one of these names."""
    for name in split_names:
        beside_images = root / name / "_annotations.coco.json"
        if os.path.isfile(beside_images):  # noqa: PTH113
            return CocoFiles(beside_images, beside_images.parent)
        files = _annotation_files(root, name)
        for file in files:
            name_with_year = file.stem.removeprefix("instances_")
            for folder in (name_with_year, f"images/{name_with_year}", name, f"images/{name}"):
                if (root / folder).is_dir():
                    return CocoFiles(file, root / folder)
        if files and _has_one_folder_of_images(root):
            return CocoFiles(files[0], root / "images")
    return None


def _annotation_files(root: Path, split_name: str) -> list[Path]:
    """Return the JSON files that are named for a split. Of several years, the newest comes first."""
    files = []
    for stem in (f"instances_{split_name}", f"instances_{split_name}[0-9][0-9][0-9][0-9]", split_name):
        files += sorted(root.glob(f"annotations/{stem}.json"), reverse=True)
    return files


def _has_one_folder_of_images(root: Path) -> bool:
    """Tell whether there is a folder called images that is not divided by splits."""
    return (root / "images").is_dir() and not any(any(root.glob(f"images/{split}*/")) for split in SPLITS)


def _read_json(file: Path) -> dict[str, list[Any]]:
    content = read_json(file)
    for section in _SECTIONS:
        if not isinstance(content, dict) or not isinstance(content.get(section), list):
            raise UserError(
                f"{file} is not a COCO instances file: it needs a list '{section}'. "
                "To use the images without labels, give their own folder as the root."
            )
    return content


def _read_object(entry: dict[str, Any], class_numbers: dict[int, int]) -> _Object:
    category = whole_number(entry["category_id"])
    if category not in class_numbers:
        raise ValueError(f"no category has the id {category}")
    box = [float(value) for value in entry["bbox"]] if isinstance(entry["bbox"], list) else []
    if len(box) != 4 or not math.isfinite(sum(box)) or min(box[2:]) < 0:
        raise ValueError(f"bbox must be [x, y, width, height], not {entry['bbox']}")
    if entry.get("iscrowd") not in _IS_CROWD:
        raise ValueError(f"iscrowd must be 0 or 1, not {entry['iscrowd']!r}")
    x, y, width, height = box
    return _Object(
        box=(x, y, x + width, y + height),
        class_number=class_numbers[category],
        area=float(entry.get("area") or width * height),
        is_crowd=_IS_CROWD[entry.get("iscrowd")],
        outline=entry.get("segmentation"),
    )


def _image_id(value: Any) -> str:
    """Return an image's id as text, so that 7, 7.0 and "7" are one image."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip()
