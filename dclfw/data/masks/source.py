"""Image files with their masks, and what all kinds of masks share."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.core.geometry import IGNORE
from dclfw.data.files.source import FileSource, MaskReader, Paths
from dclfw.data.masks.class_names import COLOR_FILES, NAME_FILES, find_file, read_names
from dclfw.data.masks.color_map import ColorMap, read_color_map
from dclfw.data.masks.fitting import Drawn, Fitting
from dclfw.data.masks.format import MaskFormat, MaskKind

BACKGROUND = "background"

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
    kind: MaskKind | None = None
    drawn: Drawn | None = None

    @classmethod
    def of(cls, ignore_index: int | None, color_map: str | None, are_wanted: bool = True) -> "MaskOptions":
        """Return the options for the flags' values. ``color_map`` is the path of a table of colors."""
        colors = read_color_map(Path(color_map).expanduser()) if color_map else None
        return cls(ignore_index, colors, are_wanted)


class MaskFiles(NamedTuple):
    """The masks of all splits of a set."""

    root: Path
    images: Paths
    """The images that have masks. Some may be parts of their files."""
    masks: Paths
    """The file of each one's mask."""
    others: Sequence[str] = ()
    """The files below the root that are no images."""

    def list_among(self, known: Sequence[str]) -> str | None:
        """Return the list of classes or colors that has a ``known`` name, in a folder above a mask.

        A list in any other folder is of other labels, such as YOLO's boxes.
        """
        places = evenly_spaced(len(self.masks), _LOCATED_MASKS)
        some_masks = [os.path.relpath(self.masks[index], self.root) for index in places]
        lists = []
        for path in self.others:
            if path.lower().endswith((*COLOR_FILES, *NAME_FILES, *known)):
                folder = path[: path.rfind("/") + 1]
                if not folder or any(mask.startswith(folder) for mask in some_masks):
                    lists.append(path)
        return find_file(lists, known)


class Masks:
    """How all masks of a data set are read. A subclass implements :meth:`drawn`, and names the classes."""

    def __init__(self, files: MaskFiles, options: MaskOptions) -> None:
        self.files = files
        self.format = MaskFormat(options.ignore_index)
        self.names: dict[int, str] = {}
        self.notes: list[str] = []
        """What has been decided about the masks that the user should know."""
        self.used_files: list[str] = []
        """Those of the files of other formats that are read, such as the list of the classes."""
        self._fitting = Fitting(files.images, self._drawn_for, options.drawn)

    def drawn(self, mask: Path, image: Path) -> np.ndarray:
        """Return the classes (h, w) that a mask has for an image, at the mask's own resolution and orientation."""
        raise NotImplementedError

    def files_with(self, mask: Path) -> list[Path]:
        """Return all files that an image's labels are read from, given the first."""
        return [mask]

    def labels(self, mask_path: Path, image_path: Path) -> Tensor:
        """Return the classes (H, W) in the mask of an upright image."""
        classes = self._fitting.fitted(self.drawn(mask_path, image_path), mask_path, image_path)
        if classes.max() >= _MOST_CLASSES:
            raise UserError(
                f"{mask_path} has the label {classes.max()}, and classes must be below {_MOST_CLASSES}. If it marks "
                f"unlabelled pixels, give --data.ignore_index {classes.max()}."
            )
        return torch.from_numpy(classes.astype(np.int64, copy=False))

    @cached_property
    def fitting_notes(self) -> list[str]:
        """What is done to the masks so that they fit their images. It takes reading some."""
        return list(self._fitting.notes())

    def _number_classes(self, found: Sequence[str], lists: Sequence[str] = NAME_FILES) -> dict[str, int]:
        """Name the classes, and return the number of each ``found`` name. 0 is the background.

        They are numbered as the set's list of classes has them, if that has them all, and else in their order.
        """
        backgrounds = [name for name in found if _is_background(name)]
        listed = [name for name in found if name not in backgrounds]
        if (path := self.files.list_among(lists)) is not None:
            in_file = [name for _, name in sorted(read_names(self.files.root / path).items())]
            in_file = [name for name in in_file if not _is_background(name) and name != "__ignore__"]
            if set(map(_key, listed)) <= set(map(_key, in_file)):
                listed = in_file
                self.used_files.append(path)
        numbers = {key: number for number, key in enumerate(dict.fromkeys(map(_key, listed)), 1)}
        self.names = dict(sorted({0: BACKGROUND, **{numbers[_key(name)]: name for name in listed[::-1]}}.items()))
        return {name: 0 if name in backgrounds else numbers[_key(name)] for name in found}

    def _ignoring(self, classes: np.ndarray) -> np.ndarray:
        """Ignore the class that the user has named. The default marks nothing among classes that dclfw numbers."""
        if self.format.ignore_index == MaskOptions().ignore_index:
            return classes
        return np.where(classes == self.format.ignore_index, IGNORE, classes)

    def _drawn_for(self, index: int) -> np.ndarray:
        return self.drawn(self.files.masks[index], self.files.images[index])


def _key(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold())) or name


def _is_background(name: str) -> bool:
    return _key(name) in (BACKGROUND, "bg")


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
