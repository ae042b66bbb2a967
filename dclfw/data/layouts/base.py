"""What every layout on disk gives: splits of image files, with masks or objects if it has them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from dclfw.base.errors import UserError
from dclfw.data.files.source import FileSource, Subset
from dclfw.data.layouts.hold_out import HOLD_OUT_SHARE, HoldOut, held_out_by_name, held_out_indices
from dclfw.data.source import Splits

_MOST_HELD_OUT = 256

_FEWEST_MASKS = 3  # one to fit a probe on, and two to measure on

_MOST_MASKS_HELD_OUT = 1 / 3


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
