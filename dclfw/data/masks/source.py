"""Image files with mask files."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.core.geometry import IGNORE
from dclfw.data.files.source import FileSource, MaskReader, Paths
from dclfw.data.masks import class_names, reading
from dclfw.data.masks.color_map import ColorMap, read_color_map
from dclfw.data.masks.format_choice import is_in_color, judge


class MaskOptions(NamedTuple):
    """What the user has said of the masks."""

    ignore_index: int | None = 255
    colors: ColorMap | None = None
    are_wanted: bool = True
    """If not, they are only kept apart from the images."""


class MaskSet:
    """How all masks of a data set are read, and what their classes are called.

    Args:
        root: The data set's folder.
        paths: The masks of all splits.
        options: What the user has said of them.
        others: The files below ``root`` that are no images. Those that list classes or colors are read.
    """

    def __init__(self, root: Path, paths: Paths, options: MaskOptions, others: Sequence[str]) -> None:
        colors, ways = options.colors, [os.path.relpath(paths[index], root) for index in evenly_spaced(len(paths), 8)]
        # A list in another folder is of other labels, such as YOLO's boxes.
        lists = (name for name in others if name.lower().endswith((*class_names.COLOR_FILES, *class_names.NAME_FILES)))
        near = [
            name
            for name in lists
            if any(way.startswith(name[: name.rfind("/") + 1]) for way in ways) or "/" not in name
        ]
        table, listed = (class_names.find_file(near, own) for own in (class_names.COLOR_FILES, class_names.NAME_FILES))
        self.notes: list[str] = []
        if colors is None and table and is_in_color(paths):
            colors = read_color_map(root / table)
            self.notes.append(f"The masks are in color, and are read by the table in {root / table}.")
        self.files = [name for name in (table if colors else listed,) if name]
        names = class_names.read_names(root / listed) if listed and not colors else {}
        self.format, self.classes, note = judge(paths, options.ignore_index, colors, len(names))
        self.notes += [note] if note else []
        if listed and names:
            names = class_names.read_names(root / listed, self.classes)
        if self.format.two_classes and reading.WHITE not in names:
            names = dict(zip((0, reading.WHITE)[-len(names) :], names.values(), strict=False))
        self.names = colors.names if colors else names
        self.lists_all = bool(names) and listed == class_names.BINDING and not self.format.two_classes

    def labels(self, mask_path: Path, image_path: Path) -> Tensor:
        """Return the classes (H, W) in the mask of an image."""
        labels = reading.read_mask(mask_path, image_path, mask_format=self.format)
        if self.lists_all and (unknown := set(labels.unique().tolist()) - {IGNORE, *self.names}):
            raise UserError(
                f"{mask_path} has the label {min(unknown)}, which is not one of the {len(self.names)} "
                f"listed classes. List it, or give --data.ignore_index {min(unknown)}."
            )
        return labels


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
