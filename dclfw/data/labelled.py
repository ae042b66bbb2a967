"""What every layout on disk gives: splits of image files, with masks or objects if it has them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from torch import Tensor

from dclfw.data import decode
from dclfw.data.source import HOLD_OUT_SHARE, ImageSource, Picture, Splits, held_out_by_name, held_out_indices
from dclfw.errors import UserError
from dclfw.values import filled

if TYPE_CHECKING:
    from dclfw.data.masked import MaskSet

_MOST_HELD_OUT = 256
_FEWEST_MASKS = 3  # one to fit a probe on, and two to measure on
_MOST_MASKS_HELD_OUT = 1 / 3

HoldOut = Literal["name", "position"]
"""What decides whether an image is held out. Its position in the sorted list changes whenever an image is added."""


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


class Benchmark(NamedTuple):
    """Labelled images to fit on, others to score on, and the name of their split."""

    train: FileSource
    scored: FileSource
    split: str


class Layout:
    """A data set on disk. Its splits are "train", "val" and "test", and a method gives None for one that is absent."""

    hold_out: HoldOut = "name"

    def __init__(self, root: Path) -> None:
        self.root = root
        self.notes: list[str] = []
        """What has been decided about the files that the user should know."""

    def describe(self) -> str:
        """Name the layout in a few words."""
        raise NotImplementedError

    def left_out(self) -> dict[str, list[str]]:
        """Return the files and folders that no split uses, by the reason."""
        raise NotImplementedError

    def images(self, split: str) -> FileSource | None:
        """The split's images, ``labelled`` if they have masks."""
        raise NotImplementedError

    def with_objects(self, split: str) -> FileSource | None:
        """The split's images that have boxes. The split "trainval" is what to fit on when scoring on "test"."""
        return None

    def splits(self, hold_out: int, seed: int) -> Splits:
        """Training and validation images. Without "val", about a tenth and at most ``hold_out`` are held out."""
        train, val = self._required(self.images("train")), self.images("val")
        return Splits(train, val) if val is not None else Splits(*self._held_out(train, hold_out, seed))

    def pretraining_splits(self, hold_out: int, seed: int) -> Splits:
        """The same, with any further training images that have no mask."""
        return self.splits(hold_out, seed)

    def measured(self, splits: Splits, most: int, seed: int) -> Splits:
        """Return the images with masks, to fit a probe on and to measure on. With too few, return ``splits``."""
        train, val = (source.masked_part() for source in splits)  # type: ignore[attr-defined]
        if val is not None and (len(val) > 1 or val is splits.val):
            return Splits(train or splits.train, val)
        if train is None or len(train) < _FEWEST_MASKS:
            return splits
        return Splits(*self._held_out(train, most, seed, len(splits.train)))

    def benchmark(self, objects: bool, split: str | None = None, seed: int = 0) -> Benchmark:
        """Images with objects, or else with masks. By default "test" is scored if it has them, or else "val"."""

        def find(name: str) -> FileSource | None:
            source = self.with_objects(name) if objects else self.images(name)
            return source if source is None or objects else source.masked_part()

        labels = "boxes" if objects else "masks"
        scored = None if split == "val" else find("test")
        if split == "test" and scored is None:
            raise UserError(f"{self.root} has no test split with {labels}. Use --split val.")
        train = find("trainval" if objects and scored is not None else "train")
        if train is None:
            boxes = "It needs Pascal VOC's layout (JPEGImages, ImageSets) or COCO's (annotations/instances_train.json)."
            masks = (
                "`dclfw data` shows what is found there, and --data.train_images and --data.train_masks name others."
            )
            raise UserError(f"{self.root} has no training images with {labels}. {boxes if objects else masks}")
        if scored is not None:
            return Benchmark(train, scored, "test")
        if (scored := find("val")) is not None:
            return Benchmark(train, scored, "val")
        among = len(train if objects else self._required(self.images("train")))
        return Benchmark(*self._held_out(train, _MOST_HELD_OUT, seed, among), "hold-out")

    def _required(self, train: FileSource | None) -> FileSource:
        if train is None:
            raise UserError(f"{self.root} has no train split. Add one, or give the images' own folder as the root.")
        return train

    def _held_out(self, source: FileSource, most: int, seed: int, among: int = 0) -> tuple[FileSource, FileSource]:
        """Split a source that is a part of ``among`` images. If only some have masks, up to a third of those go."""
        if most and len(source) < 2:
            raise UserError(
                f"{source.path(0).parent} holds one image. It takes at least two: one to train on and one to measure "
                "on."
            )
        if most and not source.labelled and len(masked := source.with_masks()) >= _FEWEST_MASKS:
            held_out = masked[self._held_out(Subset(source, masked), most, seed, len(source))[1]._indices]  # type: ignore[attr-defined]
            kept = np.setdiff1d(np.arange(len(source)), held_out)
        elif most and (self.hold_out == "name" or among > len(source)):
            share = min(_MOST_MASKS_HELD_OUT, HOLD_OUT_SHARE * max(1, among / len(source)))
            kept, held_out = held_out_by_name(source.names(), most, seed, share)
        else:
            kept, held_out = held_out_indices(len(source), most, seed)
        return Subset(source, kept) if len(held_out) else source, Subset(source, held_out)
