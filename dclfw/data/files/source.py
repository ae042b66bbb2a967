"""Image files as an ``ImageSource``. Every layout on disk gives its splits as a ``FileSource``."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from dclfw.core.pixel_values import filled
from dclfw.data.files import decode
from dclfw.data.files.reading import Reading
from dclfw.data.source import ImageSource, Picture


class Objects(NamedTuple):
    """The K objects of one image."""

    boxes: Tensor
    """(K, 4), float64: (x0, y0, x1, y1) in pixels from the image's corner."""
    classes: Tensor
    """(K,), from 1. Class 0 is the background."""
    areas: Tensor
    """(K,), in pixels."""
    crowd: Tensor
    """(K,), True for a region of many objects, which is neither trained on nor scored."""
    difficult: Tensor
    """(K,), True for an object that is trained on but not scored."""
    masks: Tensor | None = None
    """(K, H, W), boolean."""


class MaskReader(Protocol):
    """What turns the mask files of a data set into labels. ``dclfw.data.masks.source.Masks`` does so."""

    names: dict[int, str]
    """The names of the classes, as far as they are known."""
    format: Any
    """The ``MaskFormat`` of the files."""

    def labels(self, mask_path: Path, image_path: Path) -> Tensor:
        """Return the classes (H, W) in the mask of an image."""

    def files_with(self, mask: Path) -> list[Path]:
        """Return all files that an image's labels are read from, given the first."""


class Paths:
    """File paths in one array. A list's reference counts would make each loader worker copy the list page by page.

    Args:
        paths: The paths. An empty text stands for a file that is absent.
        below: The folder that the paths start from, if they are relative.
    """

    def __init__(self, paths: Iterable[str | Path], below: Path | None = None) -> None:
        texts = list(map(str, paths))
        encoded = os.fsencode("\0".join(texts)).split(b"\0") if texts else []  # one call is faster than one for each
        self._paths = np.array(encoded)
        self._below = below

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> Path:
        path = Path(os.fsdecode(self._paths[index]))
        return path if self._below is None else self._below / path

    def present(self) -> np.ndarray:
        """Tell for each entry whether it is a path, and not the empty text that stands for none."""
        return self._paths != b""

    def names(self) -> np.ndarray:
        """Return the part of each path that stays the same when the data set is moved, as bytes."""
        if self._below is not None:
            return self._paths
        return np.char.rpartition(self._paths, os.fsencode(os.sep))[:, 2]


class FileSource(ImageSource):
    """Image files, and the names of their classes as far as they are known."""

    reading = Reading()
    """How the files become pixels. An ``ImageSet`` gives all of its sources the same reading."""
    is_in_files = True
    """Whether each image is read by its path, and not from an archive. A path may be one of ``parts``."""

    def __init__(self, paths: Paths, class_names: Mapping[int, str] | None = None) -> None:
        self._paths = paths
        self.class_names = dict(class_names or {})

    def __len__(self) -> int:
        return len(self._paths)

    def path(self, index: int) -> Path:
        """Return an image's path."""
        return self._paths[index]

    def file_of(self, index: int) -> Path:
        return self.path(index)

    def how_read(self) -> str:
        return repr(self.reading)  # the names of cached entries depend on this text

    def names(self) -> np.ndarray:
        """Return each image's name within its split."""
        return self._paths.names()

    def label_file(self, index: int) -> Path | None:
        """Return the file that an image's labels are read from, if the image has labels."""
        return None

    def label_files(self, index: int) -> list[Path]:
        """Return all files of an image's labels, of which :meth:`label_file` is the first."""
        first, masks = self.label_file(index), self.mask_set()
        if first is None:
            return []
        return [first] if masks is None else masks.files_with(first)

    def mask_set(self) -> MaskReader | None:
        """Return the reader of the masks, if they are files."""
        return None

    def image(self, index: int) -> Tensor:
        return filled(self.picture(index).decode(1))

    def picture(self, index: int) -> Picture:
        return decode.open_image(self.path(index), self.content(index), self.reading)

    def with_masks(self) -> np.ndarray:
        """Return the indices of the images that have labels. The source is ``labelled`` if all images have them."""
        return np.arange(len(self) if self.labelled else 0)

    def masked_part(self) -> "FileSource | None":
        """Return the images that have labels, or None if no image has them."""
        if self.labelled:
            return self
        indices = self.with_masks()
        return Subset(self, indices) if len(indices) else None

    def content(self, index: int) -> bytes | None:
        """Return an image's bytes, if the image is not a file of its own."""
        return None

    def objects(self, index: int, with_masks: bool = False) -> Objects:
        """Return an image's objects.

        Only the sources of ``Layout.with_objects`` have objects, and only those that are ``labelled`` have their masks.
        """
        raise NotImplementedError


class Subset(FileSource):
    """The images of another source at some indices."""

    def __init__(self, whole: FileSource, indices: Sequence[int] | np.ndarray) -> None:
        super().__init__(whole._paths, whole.class_names)
        self._whole = whole
        self._indices = np.array(indices, dtype=int)
        self.reading = whole.reading
        self.is_in_files = whole.is_in_files
        self.labelled = whole.labelled or 0 < len(self.with_masks()) == len(self)

    def with_masks(self) -> np.ndarray:
        return np.flatnonzero(np.isin(self._indices, self._whole.with_masks()))

    def __len__(self) -> int:
        return len(self._indices)

    def path(self, index: int) -> Path:
        return self._whole.path(int(self._indices[index]))

    def names(self) -> np.ndarray:
        return self._whole.names()[self._indices]

    def label_file(self, index: int) -> Path | None:
        return self._whole.label_file(int(self._indices[index]))

    def mask_set(self) -> MaskReader | None:
        return self._whole.mask_set()

    def content(self, index: int) -> bytes | None:
        return self._whole.content(int(self._indices[index]))

    def labels(self, index: int) -> Tensor:
        return self._whole.labels(int(self._indices[index]))

    def objects(self, index: int, with_masks: bool = False) -> Objects:
        return self._whole.objects(int(self._indices[index]), with_masks)
