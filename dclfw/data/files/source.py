"""What every layout on disk gives: splits of image files, with masks or objects if it has them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from torch import Tensor

from dclfw.core.pixel_values import filled
from dclfw.data.files import decode
from dclfw.data.source import ImageSource, Picture

if TYPE_CHECKING:
    from dclfw.data.masks.source import MaskSet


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


class Paths:
    """File paths in one array. A list's reference counts would make each loader worker copy it page by page."""

    def __init__(self, paths: Iterable[str | Path], below: Path | None = None) -> None:
        own = list(map(str, paths))
        self._below, self._paths = below, np.array(os.fsencode("\0".join(own)).split(b"\0")[: len(own)])

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> Path:
        return (self._below or Path()) / os.fsdecode(self._paths[index])

    def present(self) -> np.ndarray:
        """Tell for each entry whether it is a path, and not the empty text that stands for none."""
        return self._paths != b""

    def names(self) -> np.ndarray:
        """Return the part of each path that stays the same when the data set is moved, as bytes."""
        return self._paths if self._below else np.char.rpartition(self._paths, os.fsencode(os.sep))[:, 2]


class FileSource(ImageSource):
    """Image files, and the names of their classes as far as they are known."""

    reading = decode.Reading()
    is_in_files = True
    """Whether each image is a file of its own."""

    def __init__(self, paths: Paths, class_names: Mapping[int, str] | None = None) -> None:
        self._paths, self.class_names = paths, dict(class_names or {})

    def __len__(self) -> int:
        return len(self._paths)

    def path(self, index: int) -> Path:
        return self._paths[index]

    def file_of(self, index: int) -> Path:
        return self.path(index)

    def how_read(self) -> str:
        return repr(self.reading)  # the names of cached entries depend on this text

    def names(self) -> np.ndarray:
        """Return each image's name within its split."""
        return self._paths.names()

    def label_file(self, index: int) -> Path | None:
        """Return the file that the image's labels are read from, if it has any."""
        return None

    def mask_set(self) -> "MaskSet | None":
        """Return how the masks are read, if they are files."""
        return None

    def image(self, index: int) -> Tensor:
        return filled(self.picture(index).decode(1))

    def picture(self, index: int) -> Picture:
        return decode.open_image(self.path(index), self.content(index), self.reading)

    def with_masks(self) -> np.ndarray:
        """Return the indices of the images that have labels. The source is ``labelled`` if those are all."""
        return np.arange(len(self) * self.labelled)

    def masked_part(self) -> "FileSource | None":
        """Return the images that have labels, or None if none has."""
        indices = self.with_masks()
        return self if self.labelled else Subset(self, indices) if len(indices) else None

    def content(self, index: int) -> bytes | None:
        """The image's bytes, if it is not a file of its own."""
        return None

    def objects(self, index: int, with_masks: bool = False) -> Objects:
        """For the sources of :meth:`Layout.with_objects`. Masks need a source that is ``labelled``."""
        raise NotImplementedError


class Subset(FileSource):
    """Some images of another source."""

    def __init__(self, whole: FileSource, indices: Sequence[int] | np.ndarray) -> None:
        super().__init__(whole._paths, whole.class_names)
        self._whole, self._indices = whole, np.array(indices, dtype=int)
        self.reading, self.is_in_files = whole.reading, whole.is_in_files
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

    def mask_set(self) -> "MaskSet | None":
        return self._whole.mask_set()

    def content(self, index: int) -> bytes | None:
        return self._whole.content(int(self._indices[index]))

    def labels(self, index: int) -> Tensor:
        return self._whole.labels(int(self._indices[index]))

    def objects(self, index: int, with_masks: bool = False) -> Objects:
        return self._whole.objects(int(self._indices[index]), with_masks)
