"""Pascal VOC: image sets, palette masks, and boxes in XML."""

import math
import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import torch

from dclfw.base.errors import UserError, log
from dclfw.base.files import read_text
from dclfw.base.spacing import evenly_spaced
from dclfw.data.files import decode
from dclfw.data.files.listing import list_images, unused
from dclfw.data.files.source import FileSource, Objects, Paths
from dclfw.data.layouts.base import Layout
from dclfw.data.masks.class_names import lists_in
from dclfw.data.masks.source import MaskedSource, MaskOptions, MaskSet
from dclfw.data.source import Splits

CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog"),
    *("horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
_SETS = ("train.txt", "trainval.txt", "val.txt")
_NAMING_FILES = 24
_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class Annotation(NamedTuple):
    """One XML file: the image's width and height if it gives them, and each object's name, box and difficulty."""

    size: tuple[int, int] | None
    objects: list[tuple[str, tuple[float, float, float, float], bool]]


class VocObjects(FileSource):
    """Images with an XML file each."""

    def __init__(self, images: Paths, annotations: Paths, classes: Sequence[str]) -> None:
        super().__init__(images, dict(enumerate(classes, 1)))
        self._annotations, self._numbers = annotations, {name: number for number, name in self.class_names.items()}

    def objects(self, index: int, with_masks: bool = False) -> Objects:
        size, found = read_annotation(self._annotations[index])
        if size is not None:
            decode.check_size(self.path(index), size, self._annotations[index])
        boxes = torch.tensor([box for _, box, _ in found], dtype=torch.float64).reshape(-1, 4)
        return Objects(
            boxes,
            torch.tensor([self._numbers[name] for name, _, _ in found], dtype=torch.long),
            areas=(boxes[:, 2:] - boxes[:, :2]).prod(dim=1),
            crowd=torch.zeros(len(found), dtype=torch.bool),
            difficult=torch.tensor([difficult for _, _, difficult in found], dtype=torch.bool),
        )


class _Year:
    """One folder such as VOC2012."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def ids(self, task: str, split: str) -> list[str]:
        """The image set's names, or none if there is no such set."""
        path = self.folder / "ImageSets" / task / f"{split}.txt"
        if not path.is_file():
            return self.ids(task, "train") + self.ids(task, "val") if split == "trainval" else []
        # Some copies of trainaug list an image's path and its mask's.
        lines = [re.sub(r"^\S*JPEGImages/(\S+)\.jpg\s.*", r"\1", line) for line in read_text(path).splitlines()]
        return list(dict.fromkeys(line.strip() for line in lines if line.strip()))

    def images(self, ids: Sequence[str]) -> list[Path]:
        if missing := [id_ for id_ in ids if id_ not in self._images]:
            raise UserError(
                f"{len(missing)} image(s) that {self.folder / 'ImageSets'} lists are not in JPEGImages, such as "
                f"'{missing[0]}'. Add them, or take them off the list."
            )
        return [self.folder / "JPEGImages" / self._images[id_] for id_ in ids]

    def label_files(self, ids: Sequence[str], pattern: str, split: str) -> list[Path]:
        """A file per id. None for a test set whose labels are withheld, as VOC2012's are."""
        paths = [self.folder / pattern.format(id_) for id_ in ids]
        missing = [path for path in paths if not path.is_file()]
        if missing and split == "test":
            log.info("%s's test set is left out: %d image(s) have no labels.", self.folder.name, len(missing))
            return []
        if missing:
            raise UserError(
                f"{len(missing)} image(s) of the {split} set have no labels: {missing[0]} is missing. "
                "Add the files, or take the images off the list in ImageSets."
            )
        return paths

    @cached_property
    def _images(self) -> dict[str, str]:
        return {name.rpartition(".")[0]: name for name in list_images(self.folder / "JPEGImages")}


class VocLayout(Layout):
    """One year's folder, or several. Boxes come from all years, and masks from the newest that has them."""

    def __init__(self, root: Path, options: MaskOptions) -> None:
        super().__init__(root)
        self._options, self._years = options, [_Year(folder) for folder in voc_years(root)]
        self._masked = next((year for year in reversed(self._years) if year.ids("Segmentation", "trainval")), None)

    def images(self, split: str) -> FileSource | None:
        year = self._masked
        if year is None:
            paths = [path for year in self._years for path in year.images(self._main_ids(year, split))]
            return FileSource(Paths(paths)) if paths else None
        ids, folder = year.ids("Segmentation", split), "SegmentationClass"
        augmented = year.ids("Segmentation", "trainaug")
        if split == "train" and augmented and (year.folder / "SegmentationClassAug").is_dir():
            ids, folder = augmented, "SegmentationClassAug"
        if not (masks := year.label_files(ids, folder + "/{}.png", split)):
            return None
        images = Paths(year.images(ids))
        return MaskedSource(images, Paths(masks), self._masks) if self._options.are_wanted else FileSource(images)

    def describe(self) -> str:
        return f"Pascal VOC, in {', '.join(year.folder.resolve().name for year in self._years)}"

    def left_out(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for year in self._years:
            sets = [(task, split) for task in ("Main", "Segmentation") for split in ("trainval", "trainaug", "test")]
            listed = {id_ for task, split in sets for id_ in year.ids(task, split)}
            for reason, names in unused(year.folder / "JPEGImages", listed, "images in no image set").items():
                found.setdefault(reason, []).extend(names)
        return found

    def measured(self, splits: Splits, most: int, seed: int) -> Splits:
        return self.splits(most, seed) if splits.val.labelled and not splits.train.labelled else splits

    def with_objects(self, split: str) -> FileSource | None:
        images, annotations = [], []
        for year in self._years:
            ids = self._main_ids(year, split)
            if files := year.label_files(ids, "Annotations/{}.xml", split):
                images += year.images(ids)
                annotations += files
        return VocObjects(Paths(images), Paths(annotations), self._classes) if images else None

    def pretraining_splits(self, hold_out: int, seed: int) -> Splits:
        """Few images have masks, so training takes all of trainval except those that are measured on."""
        train, val = self.splits(hold_out, seed)
        assert isinstance(train, FileSource)
        assert isinstance(val, FileSource)
        paths = {train.path(index) for index in range(len(train))}
        paths.update(path for year in self._years for path in year.images(year.ids("Main", "trainval")))
        paths.difference_update(val.path(index) for index in range(len(val)))
        if not train.labelled:
            return Splits(FileSource(Paths(sorted(paths))), val)
        own = {train.path(index): train.label_file(index) for index in range(len(train))}
        masks = [own.get(path) or "" for path in sorted(paths)]
        return Splits(MaskedSource(Paths(sorted(paths)), Paths(masks), self._masks), val)

    def _main_ids(self, year: _Year, split: str) -> list[str]:
        if split == "train" and not year.ids("Main", "train"):
            val = set(year.ids("Main", "val"))
            return [id_ for id_ in year.ids("Main", "trainval") if id_ not in val]
        return year.ids("Main", split)

    @cached_property
    def _masks(self) -> MaskSet:
        year = self._masked
        assert year is not None
        ids = year.ids("Segmentation", "trainval")
        paths = Paths(year.folder / "SegmentationClass" / f"{id_}.png" for id_ in ids)
        masks = MaskSet(year.folder, paths, self._options, lists_in(year.folder))
        self.notes += masks.notes
        # Other data in this layout has other classes. The boxes tell whether these are VOC's own.
        files = [year.folder / "Annotations" / f"{ids[place]}.xml" for place in evenly_spaced(len(ids), _NAMING_FILES)]
        names = {name for file in files if file.is_file() for name, _, _ in read_annotation(file).objects}
        numbers = {CLASSES.index(name) + 1 for name in names if name in CLASSES}
        if not masks.names and len(numbers) == len(names) > 0 and masks.classes - {0} <= set(range(1, 21)):
            masks.names = dict(enumerate(("background", *CLASSES))) if numbers & masks.classes else {}
        return masks

    @cached_property
    def _classes(self) -> Sequence[str]:
        """VOC's twenty, unless the files name others."""
        files = [
            year.folder / "Annotations" / f"{id_}.xml"
            for year in self._years
            for id_ in {*year.ids("Main", "trainval"), *year.ids("Main", "test")}
        ]
        names = {name for file in sorted(files) if file.is_file() for name, _, _ in read_annotation(file).objects}
        return CLASSES if names <= set(CLASSES) else sorted(names)


def voc_years(root: Path) -> list[Path]:
    """The folders in VOC's layout, oldest first: ``root`` itself, or its ``VOC*``, also inside ``VOCdevkit``."""
    for candidates in ([root], root.glob("VOC*"), root.glob("VOCdevkit/VOC*")):
        if years := [path for path in candidates if _has_image_sets(path)]:
            return sorted(years)
    return []


def _has_image_sets(folder: Path) -> bool:
    sets = [folder / "ImageSets" / task / name for task in ("Main", "Segmentation") for name in _SETS]
    return os.path.isdir(folder / "JPEGImages") and any(map(os.path.isfile, sets))  # noqa: PTH112


def read_annotation(path: Path) -> Annotation:
    """VOC counts pixels from 1 and includes both ends. The boxes that this gives are edges, counted from 0."""
    try:
        root = ElementTree.parse(path).getroot()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not valid XML: {error}. Repair the file, and save it as UTF-8.") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise UserError(f"{path} is not a Pascal VOC annotation: it must start with <annotation>, not <{root.tag}>.")
    objects = []
    for number, element in enumerate(root.findall("object"), 1):
        where = f"{path}, object {number}"
        x0, y0, x1, y1 = (_number(element, f"bndbox/{tag}", where) for tag in ("xmin", "ymin", "xmax", "ymax"))
        name, difficult = (element.findtext(tag, "").strip() for tag in ("name", "difficult"))
        if not name or difficult.lower() not in _FLAGS or x1 < x0 or y1 < y0:
            raise UserError(f"{where} needs a <name>, a <difficult> of 0 or 1, and each minimum below its maximum.")
        objects.append((name, (max(x0 - 1, 0), max(y0 - 1, 0), x1, y1), _FLAGS[difficult.lower()]))
    width, height = (
        round(_number(root, tag, str(path))) if root.findtext(tag, "").strip() else 0
        for tag in ("size/width", "size/height")
    )
    return Annotation((width, height) if width and height else None, objects)


def _number(element: ElementTree.Element, tag: str, where: str) -> float:
    text = element.findtext(tag, "").strip()
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise UserError(f"{where}: <{tag}> must be a number such as 48 or 48.5, not '{text}'.")
