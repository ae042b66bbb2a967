"""``Layout``, the base class of a data set on disk, which divides the set's images for training and for measuring."""

import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dclfw.base.errors import UserError
from dclfw.data.files.dividing import Pages
from dclfw.data.files.source import FileSource, Subset
from dclfw.data.layouts.group_hold_out import Division, divide_by_group
from dclfw.data.layouts.hold_out import HOLD_OUT_SHARE, HoldOut, held_out_by_name, held_out_indices
from dclfw.data.layouts.own_split import parting_of
from dclfw.data.source import Splits

SPLITS = ("train", "val", "test")

_MOST_HELD_OUT = 256  # of a benchmark's images
_FEWEST_MASKS = 3  # one to fit a probe on, and two to measure on
_MOST_MASKS_HELD_OUT = 1 / 3


class Benchmark(NamedTuple):
    """Labelled images to fit on, others to score on, and the name of the scored images' split."""

    train: FileSource
    scored: FileSource
    split: str


def file_sources(splits: Splits) -> tuple[FileSource, FileSource]:
    """Return the two sources of the splits that a layout gave, typed as the files that they are."""
    train, val = splits
    assert isinstance(train, FileSource)
    assert isinstance(val, FileSource)
    return train, val


def _without(source: FileSource, indices: np.ndarray) -> FileSource:
    return Subset(source, np.delete(np.arange(len(source)), indices)) if len(indices) else source


class Layout:
    """A data set on disk. A subclass implements :meth:`describe`, :meth:`left_out` and :meth:`images`.

    The splits are "train", "val" and "test". A method gives None for a split that is absent.
    """

    hold_out: HoldOut = "group"
    """The rule by which images are held out where there is no validation split."""

    pages: Pages | None = None
    """What the pages of the files that do not say so are taken for, once the images have been asked for."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.notes: list[str] = []
        """What has been decided about the files that the user should know."""
        self.gap: Subset | None = None
        """The images that :meth:`splits` has put on neither side, as they are too like those that are held out."""

    def describe(self) -> str:
        """Name the layout in a few words."""
        raise NotImplementedError

    def left_out(self) -> dict[str, list[str]]:
        """Return the files and folders that no split uses, by the reason."""
        raise NotImplementedError

    def mask_notes(self) -> list[str]:
        """Return what is done to the masks so that they fit their images, from a sample."""
        return []

    def images(self, split: str) -> FileSource | None:
        """Return a split's images, which are ``labelled`` if all have masks."""
        raise NotImplementedError

    def with_objects(self, split: str) -> FileSource | None:
        """Return a split's images that have boxes. The split "trainval" is what to fit on when scoring on "test"."""
        return None

    def all_images(self) -> list[FileSource]:
        """Return the images of each split that there is."""
        return [source for split in SPLITS if (source := self.images(split)) is not None]

    def splits(self, most_held_out: int, seed: int) -> Splits:
        """Return training and validation images. Without "val", about a tenth is held out, up to ``most_held_out``.

        With a ``most_held_out`` of 0 nothing is to be measured on, and so no training image is left out.
        """
        train = self._training_images()
        val = self.images("val")
        if val is not None:
            left_out = self._copies_of(val, "val", train) if most_held_out else np.arange(0)
            if left_out is not None:
                self.gap = Subset(train, left_out) if len(left_out) else None
                return Splits(_without(train, left_out), val)
        kept, held_out = self._divide(train, most_held_out, seed)
        self.gap = Subset(train, np.delete(np.arange(len(train)), np.concatenate([kept, held_out])))
        return Splits(Subset(train, kept) if len(held_out) else train, Subset(train, held_out))

    def pretraining_splits(self, most_held_out: int, seed: int) -> Splits:
        """Return :meth:`splits`, with any further training images that have no mask."""
        return self.splits(most_held_out, seed)

    def without_copies(self, train: FileSource, scored: FileSource, split: str) -> FileSource:
        """Return training images without the copies of further images that a score may be given on."""
        if self.hold_out != "group":
            return train
        left_out, _, note = parting_of(train, scored, split, use="trained on")
        if note is not None and len(left_out):
            self.notes.append(note)
        return _without(train, left_out)

    def measured(self, splits: Splits, most_held_out: int, seed: int) -> Splits:
        """Return the images with masks, to fit a probe on and to measure on. With too few masks, return ``splits``."""
        train, val = file_sources(splits)
        masked_train = train.masked_part()
        masked_val = val.masked_part()
        if masked_val is not None and (len(masked_val) > 1 or val.labelled):
            return Splits(masked_train or train, masked_val)
        if masked_train is None or len(masked_train) < _FEWEST_MASKS:
            return splits
        return Splits(*self._divide_masked(train, most_held_out, seed))

    def benchmark(self, objects: bool, split: str | None = None, seed: int = 0) -> Benchmark:
        """Return the images that ``evaluate`` fits on and scores on.

        Args:
            objects: Whether the images need boxes. Otherwise they need masks.
            split: The split to score on. By default "test" if that has labels, or else "val", or else a hold-out.
            seed: Fixes the hold-out.
        """
        labels = "boxes" if objects else "masks"
        test = None if split == "val" else self._labelled("test", objects)
        if split == "test" and test is None:
            raise UserError(f"{self.root} has no test split with {labels}. Use --split val.")
        train = self._labelled("trainval" if objects and test is not None else "train", objects)
        if train is None and objects:
            raise UserError(
                f"{self.root} has no training images with boxes. It needs Pascal VOC's layout (JPEGImages, ImageSets) "
                "or COCO's (annotations/instances_train.json)."
            )
        if train is None:
            raise UserError(
                f"{self.root} has no training images with masks. `dclfw data {shlex.quote(str(self.root))}` shows what "
                "is found there, and --data.train_images and --data.train_masks name others."
            )
        if test is not None:
            if (left_out := self._copies_of(test, "test", train)) is not None:
                return Benchmark(_without(train, left_out), test, "test")
            train = self._labelled("train", objects) or train  # without the images of val
        val = self._labelled("val", objects)
        if val is not None and (left_out := self._copies_of(val, "val", train)) is not None:
            return Benchmark(_without(train, left_out), val, "val")
        if not objects:
            return Benchmark(*self._divide_masked(self._training_images(), _MOST_HELD_OUT, seed), "hold-out")
        kept, held_out = self._divide(train, _MOST_HELD_OUT, seed)
        return Benchmark(Subset(train, kept), Subset(train, held_out), "hold-out")

    def _copies_of(self, scored: FileSource, split: str, train: FileSource) -> np.ndarray | None:
        """Return the indices of the training images to leave out for a split, or None if that is not to be used."""
        if self.hold_out != "group":
            return np.arange(0)
        left_out, is_same_set, note = parting_of(train, scored, split)
        if note is not None and note not in self.notes:
            self.notes.append(note)
        return None if is_same_set else left_out

    def _labelled(self, split: str, objects: bool) -> FileSource | None:
        """Return a split's images that have boxes if ``objects`` are wanted, or else those that have masks."""
        if objects:
            return self.with_objects(split)
        images = self.images(split)
        return None if images is None else images.masked_part()

    def _training_images(self) -> FileSource:
        train = self.images("train")
        if train is None:
            raise UserError(f"{self.root} has no train split. Add one, or give the images' own folder as the root.")
        return train

    def _divide_masked(self, source: FileSource, most: int, seed: int) -> tuple[FileSource, FileSource]:
        """Return the images with masks that are kept, and those that are held out."""
        masked = source.with_masks()
        kept, held_out = self._divide(source, most, seed, masked)
        return Subset(source, np.intersect1d(kept, masked)), Subset(source, held_out)

    def _divide(self, source: FileSource, most: int, seed: int, eligible: np.ndarray | None = None) -> Division:
        """Hold out about a tenth of a source, from among the ``eligible`` and at most a third of those."""
        everything = np.arange(len(source))
        if not most:
            return Division(everything, everything[:0])
        if eligible is None:
            masked = source.with_masks()
            eligible = masked if len(masked) >= _FEWEST_MASKS else everything  # only those are worth holding out
        if len(eligible) < 2:
            raise UserError(
                f"{source.path(0).parent} holds one image. It takes at least two: one to train on and one to measure "
                "on."
            )
        share = min(_MOST_MASKS_HELD_OUT, HOLD_OUT_SHARE * (len(source) / len(eligible)))
        if self.hold_out == "group" and (division := divide_by_group(source, eligible, most, seed, share)):
            return division
        if self.hold_out == "position" and len(eligible) == len(source):
            return Division(*held_out_indices(len(source), most, seed))
        held_out = eligible[held_out_by_name(source.names()[eligible], most, seed, share)]
        return Division(np.delete(everything, held_out), held_out)
