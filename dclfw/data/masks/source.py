"""Image files with mask files, and the one way in which all masks of a set are read."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.core.geometry import IGNORE
from dclfw.data.files import decode
from dclfw.data.files.source import FileSource, MaskReader, Paths
from dclfw.data.masks.class_names import COLOR_FILES, COMPLETE_LIST, NAME_FILES, find_file, read_names
from dclfw.data.masks.color_map import ColorMap, read_color_map
from dclfw.data.masks.format_choice import check_unseen_white, choose_format, is_in_color
from dclfw.data.masks.stored import WHITE, read_stored

_MOST_CLASSES = 2**16 - 1
_LOCATED_MASKS = 8  # how many masks tell in which folders the masks are


class MaskOptions(NamedTuple):
    """What the user has said of the masks."""

    ignore_index: int | None = 255
    """The class that marks unlabelled pixels."""
    colors: ColorMap | None = None
    """The class of each color, for masks in color."""
    are_wanted: bool = True
    """Whether the masks are read. If not, they are only kept apart from the images."""

    @classmethod
    def of(cls, ignore_index: int | None, color_map: str | None, are_wanted: bool = True) -> "MaskOptions":
        """Return the options for the flags' values. ``color_map`` is the path of a table of colors."""
        colors = read_color_map(Path(color_map).expanduser()) if color_map else None
        return cls(ignore_index, colors, are_wanted)


class MaskSet:
    """How all masks of a data set are read, and what their classes are called.

    Args:
        root: The data set's folder.
        paths: The masks of all splits.
        options: What the user has said of the masks.
        others: The files below ``root`` that are no images. Those that list classes or colors are read.
    """

    def __init__(self, root: Path, paths: Paths, options: MaskOptions, others: Sequence[str]) -> None:
        lists = _lists_above_masks(root, paths, others)
        color_file = find_file(lists, COLOR_FILES)
        name_file = find_file(lists, NAME_FILES)
        self.notes: list[str] = []
        """What has been decided about the masks that the user should know."""
        colors = options.colors
        if colors is None and color_file and is_in_color(paths):
            colors = read_color_map(root / color_file)
            self.notes.append(f"The masks are in color, and are read by the table in {root / color_file}.")
        self.list_file = name_file if colors is None else color_file
        """The one of ``others`` that lists the classes."""

        names_path = root / name_file if name_file and colors is None else None
        named_classes = len(read_names(names_path)) if names_path else 0
        choice = choose_format(paths, options.ignore_index, colors, named_classes)
        self.format, self.classes, note, self._is_white_unseen = choice
        self._paths = paths
        if note:
            self.notes.append(note)
        self.names = self._names(names_path) if colors is None else colors.names
        self._are_all_named = named_classes > 0 and name_file == COMPLETE_LIST and not self.format.two_classes

    def labels(self, mask_path: Path, image_path: Path) -> Tensor:
        """Return the classes (H, W) in the mask of an image. A mask is drawn on the upright image."""
        mask = read_stored(mask_path)
        classes = self.format.classes(mask)
        if self._is_white_unseen and check_unseen_white(mask, self._paths, self.format):
            self._is_white_unseen = False
        width, height = decode.upright_size(image_path)
        if classes.shape != (height, width):
            raise UserError(
                f"{mask_path} is {classes.shape[1]} x {classes.shape[0]}, but its image {image_path} is "
                f"{width} x {height}. A mask must have the size of its image."
            )
        if classes.max() >= _MOST_CLASSES:
            raise UserError(
                f"{mask_path} has the label {classes.max()}, and classes must be below {_MOST_CLASSES}. If it marks "
                f"unlabelled pixels, give --data.ignore_index {classes.max()}."
            )
        labels = torch.from_numpy(classes)
        if self._are_all_named:
            self._check_named(labels, mask_path)
        return labels

    def _names(self, names_path: Path | None) -> dict[int, str]:
        """Return the names in a file, now that the masks' classes are known."""
        if names_path is None:
            return {}
        names = read_names(names_path, self.classes)
        if not self.format.two_classes or WHITE in names:
            return names
        classes = (WHITE,) if len(names) == 1 else (0, WHITE)  # a single name is that of the foreground
        return dict(zip(classes, names.values(), strict=False))

    def _check_named(self, labels: Tensor, mask_path: Path) -> None:
        unknown = set(labels.unique().tolist()) - {IGNORE, *self.names}
        if unknown:
            raise UserError(
                f"{mask_path} has the label {min(unknown)}, which is not one of the {len(self.names)} "
                f"listed classes. List it, or give --data.ignore_index {min(unknown)}."
            )


class MaskedSource(FileSource):
    """Image files, each with the path of its mask, or with an empty text for none."""

    def __init__(self, images: Paths, paths: Paths, mask_set: MaskReader) -> None:
        super().__init__(images, mask_set.names)
        self._masks = paths
        self._reader = mask_set
        self._has_mask = paths.present()
        self.labelled = bool(self._has_mask.all())

    def with_masks(self) -> np.ndarray:
        return np.flatnonzero(self._has_mask)

    def label_file(self, index: int) -> Path | None:
        return self._masks[index] if self._has_mask[index] else None

    def mask_set(self) -> MaskReader:
        return self._reader

    def labels(self, index: int) -> Tensor:
        return self._reader.labels(self._masks[index], self.path(index))


def _lists_above_masks(root: Path, masks: Paths, others: Sequence[str]) -> list[str]:
    """Return the lists of classes or colors that are in a folder above a mask.

    A list in any other folder is of other labels, such as YOLO's boxes.
    """
    some_masks = [os.path.relpath(masks[index], root) for index in evenly_spaced(len(masks), _LOCATED_MASKS)]
    lists = []
    for path in others:
        if not path.lower().endswith((*COLOR_FILES, *NAME_FILES)):
            continue
        folder = path[: path.rfind("/") + 1]
        if not folder or any(mask.startswith(folder) for mask in some_masks):
            lists.append(path)
    return lists
