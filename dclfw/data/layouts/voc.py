"""The layout of Pascal VOC: a folder for each year, with image sets, palette masks, and boxes in XML."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import product
from pathlib import Path

import torch

from dclfw.base.errors import UserError, log
from dclfw.base.files import read_text
from dclfw.base.spacing import evenly_spaced
from dclfw.data.files import decode
from dclfw.data.files.listing import list_images, unused
from dclfw.data.files.source import FileSource, Objects, Paths
from dclfw.data.layouts.base import Layout, file_sources
from dclfw.data.layouts.voc_annotations import read_annotation
from dclfw.data.masks.class_names import lists_in
from dclfw.data.masks.pictures import PictureMasks
from dclfw.data.masks.source import MaskedSource, MaskFiles, MaskOptions
from dclfw.data.related import related_groups
from dclfw.data.source import Splits

CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog"),
    *("horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
_TASKS = ("Main", "Segmentation")  # the image sets with boxes, and those with masks
_NAMING_FILES = 24  # how many annotations tell whether the masks have VOC's classes
_IMAGE_AND_MASK_PATHS = re.compile(r"^\S*JPEGImages/(\S+)\.jpg\s.*")  # a line in some copies of trainaug


class VocObjects(FileSource):
    """Images with an XML file each. The ``classes`` are numbered from 1."""

    def __init__(self, images: Paths, annotations: Paths, classes: Sequence[str]) -> None:
        super().__init__(images, dict(enumerate(classes, 1)))
        self._annotations = annotations
        self._numbers = {name: number for number, name in self.class_names.items()}

    def objects(self, index: int, with_masks: bool = False) -> Objects:
        size, objects = read_annotation(self._annotations[index])
        if size is not None:
            decode.check_size(self.path(index), size, self._annotations[index])
        boxes = torch.tensor([item.box for item in objects], dtype=torch.float64).reshape(-1, 4)
        return Objects(
            boxes,
            classes=torch.tensor([self._numbers[item.name] for item in objects], dtype=torch.long),
            areas=(boxes[:, 2:] - boxes[:, :2]).prod(dim=1),
            crowd=torch.zeros(len(objects), dtype=torch.bool),
            difficult=torch.tensor([item.is_difficult for item in objects], dtype=torch.bool),
        )


class _Year:
    """One folder such as VOC2012. An image's id is its file's name without the extension."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def ids(self, task: str, split: str) -> list[str]:
        """Return the ids in an image set, or no ids if there is no such set."""
        path = self.folder / "ImageSets" / task / f"{split}.txt"
        if path.is_file():
            ids = [_IMAGE_AND_MASK_PATHS.sub(r"\1", line).strip() for line in read_text(path).splitlines()]
            return list(dict.fromkeys(id_ for id_ in ids if id_))
        if split == "trainval":
            return self.ids(task, "train") + self.ids(task, "val")
        return []

    def main_ids(self, split: str) -> list[str]:
        """Return the ids in a set of the task Main. Without a list of its own, train is trainval less val."""
        ids = self.ids("Main", split)
        if ids or split != "train":
            return ids
        val = set(self.ids("Main", "val"))
        return [id_ for id_ in self.ids("Main", "trainval") if id_ not in val]

    def images(self, ids: Sequence[str]) -> list[Path]:
        """Return the image file of each id."""
        missing = [id_ for id_ in ids if id_ not in self._image_names]
        if missing:
            raise UserError(
                f"{len(missing)} image(s) that {self.folder / 'ImageSets'} lists are not in JPEGImages, such as "
                f"'{missing[0]}'. Add them, or take them off the list."
            )
        return [self.folder / "JPEGImages" / self._image_names[id_] for id_ in ids]

    def label_files(self, ids: Sequence[str], pattern: str, split: str) -> list[Path]:
        """Return the label file of each id, or no files for a test set whose labels are withheld, as VOC2012's are."""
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

    def object_names(self, ids: Iterable[str]) -> set[str]:
        """Return the names of the objects in those of the images that have an annotation."""
        names: set[str] = set()
        for id_ in ids:
            file = self.folder / "Annotations" / f"{id_}.xml"
            if file.is_file():
                names.update(item.name for item in read_annotation(file).objects)
        return names

    @cached_property
    def _image_names(self) -> dict[str, str]:
        return {name.rpartition(".")[0]: name for name in list_images(self.folder / "JPEGImages")}


class VocLayout(Layout):
    """One year's folder, or several. Boxes come from all years, and masks from the newest year that has them."""

    def __init__(self, root: Path, options: MaskOptions) -> None:
        super().__init__(root)
        self._options = options
        self._years = [_Year(folder) for folder in voc_years(root)]
        years_with_masks = (year for year in reversed(self._years) if year.ids("Segmentation", "trainval"))
        self._year_of_masks = next(years_with_masks, None)

    def images(self, split: str) -> FileSource | None:
        year = self._year_of_masks
        if year is None:
            paths = self._main_images(split)
            return FileSource(Paths(paths)) if paths else None
        augmented_ids = year.ids("Segmentation", "trainaug")
        if split == "train" and augmented_ids and (year.folder / "SegmentationClassAug").is_dir():
            ids = augmented_ids
            masks = year.label_files(ids, "SegmentationClassAug/{}.png", split)
        else:
            ids = year.ids("Segmentation", split)
            masks = year.label_files(ids, "SegmentationClass/{}.png", split)
        if not masks:
            return None
        images = Paths(year.images(ids))
        return MaskedSource(images, Paths(masks), self._mask_set) if self._options.are_wanted else FileSource(images)

    def with_objects(self, split: str) -> FileSource | None:
        images = []
        annotations = []
        for year in self._years:
            ids = year.main_ids(split)
            files = year.label_files(ids, "Annotations/{}.xml", split)
            if files:
                images += year.images(ids)
                annotations += files
        return VocObjects(Paths(images), Paths(annotations), self._object_classes) if images else None

    def describe(self) -> str:
        return f"Pascal VOC, in {', '.join(year.folder.resolve().name for year in self._years)}"

    def left_out(self) -> dict[str, list[str]]:
        left_out: dict[str, list[str]] = defaultdict(list)
        for year in self._years:
            listed = set()
            for task, split in product(_TASKS, ("trainval", "trainaug", "test")):
                listed.update(year.ids(task, split))
            for reason, paths in unused(year.folder / "JPEGImages", listed, "images in no image set").items():
                left_out[reason] += paths
        return dict(left_out)

    def pretraining_splits(self, most_held_out: int, seed: int) -> Splits:
        """Add all of trainval to the training images, as few have masks, except the images that are measured on."""
        train, val = file_sources(self.splits(most_held_out, seed))
        masks_by_image = {train.path(index): train.label_file(index) for index in range(len(train))}
        measured_on = {val.path(index) for index in range(len(val))}
        further = set(self._main_images("trainval")) - masks_by_image.keys() - measured_on
        if further and measured_on and self.gap is not None and self.hold_out == "group":
            further -= {self.gap.path(index) for index in range(len(self.gap))}
            further = _unrelated(further, measured_on)
        paths = sorted({*masks_by_image, *further} - measured_on)
        if not train.labelled:
            return Splits(FileSource(Paths(paths)), val)
        masks = [masks_by_image.get(path) or "" for path in paths]
        return Splits(MaskedSource(Paths(paths), Paths(masks), self._mask_set), val)

    def measured(self, splits: Splits, most_held_out: int, seed: int) -> Splits:
        """Return the Segmentation sets, without the images that :meth:`pretraining_splits` has added."""
        if splits.val.labelled and not splits.train.labelled:
            return self.splits(most_held_out, seed)
        return splits

    def _main_images(self, split: str) -> list[Path]:
        """Return the images of all years in a set of the task Main."""
        return [path for year in self._years for path in year.images(year.main_ids(split))]

    @cached_property
    def _mask_set(self) -> PictureMasks:
        year = self._year_of_masks
        assert year is not None
        ids = year.ids("Segmentation", "trainval")
        paths = Paths(year.folder / "SegmentationClass" / f"{id_}.png" for id_ in ids)
        files = MaskFiles(year.folder, Paths(year.images(ids)), paths, lists_in(year.folder))
        mask_set = PictureMasks(files, self._options._replace(kind=self._options.kind or "classes"))
        self.notes += mask_set.notes
        object_names = year.object_names(ids[index] for index in evenly_spaced(len(ids), _NAMING_FILES))
        if not mask_set.names and _are_vocs_classes(mask_set.classes, object_names):
            mask_set.names = dict(enumerate(("background", *CLASSES)))
        return mask_set

    @cached_property
    def _object_classes(self) -> Sequence[str]:
        """VOC's twenty classes, unless the annotations name others."""
        names = set()
        for year in self._years:
            names |= year.object_names(sorted({*year.ids("Main", "trainval"), *year.ids("Main", "test")}))
        return CLASSES if names <= set(CLASSES) else sorted(names)


def voc_years(root: Path) -> list[Path]:
    """Return the folders in VOC's layout, oldest first: ``root`` itself, or its ``VOC*``, also inside ``VOCdevkit``."""
    for candidates in ([root], root.glob("VOC*"), root.glob("VOCdevkit/VOC*")):
        years = sorted(filter(_has_image_sets, candidates))
        if years:
            return years
    return []


def _has_image_sets(folder: Path) -> bool:
    lists = [folder / "ImageSets" / task / f"{split}.txt" for task in _TASKS for split in ("train", "trainval", "val")]
    return os.path.isdir(folder / "JPEGImages") and any(map(os.path.isfile, lists))  # noqa: PTH112


def _are_vocs_classes(mask_classes: set[int], object_names: set[str]) -> bool:
    """Tell by the names of the boxes whether masks have VOC's own classes. Other data in this layout has others."""
    if not object_names <= set(CLASSES) or not mask_classes <= set(range(len(CLASSES) + 1)):
        return False
    return any(CLASSES.index(name) + 1 in mask_classes for name in object_names)


def _unrelated(images: set[Path], held_out: set[Path]) -> set[Path]:
    """Return those of some images that share no group with a held-out one."""
    paths = sorted(images | held_out)
    groups = dict(zip(paths, related_groups(FileSource(Paths(paths))).tolist(), strict=True))
    held_out_groups = {groups[path] for path in held_out}
    return {path for path in images if groups[path] not in held_out_groups}
