"""A folder with some masks, as pieces whose labels follow the crops."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from dclfw.base.errors import UnreadableImageError, UserError, check_range
from dclfw.base.spacing import evenly_spaced
from dclfw.data.contract import Split
from dclfw.data.files.skipped import Skipped
from dclfw.data.files.source import FileSource, Subset
from dclfw.data.layouts.base import file_sources
from dclfw.data.loading.choosing import drawn_indices
from dclfw.data.side.maps import SideMap
from dclfw.data.source import ImageSource, Splits
from dclfw.datamodules.folder import FolderData
from dclfw.prediction.records import labels_record
from dclfw.segmentation.contract import LABELS, labels_of
from dclfw.segmentation.lessons import MOST_PIECES, Lessons
from dclfw.segmentation.pieces import USUAL_SIZE, ScaledPieces

_FEWEST_TO_HOLD_OUT = 50  # masks. Of fewer, a hold-out would cost more than its score tells.
_LEAST_EPOCH = 1200  # crops
_REFUSED = ("monitor_root", "maps", "partner", "regions")


class SegmentData(FolderData):
    """A folder whose images are cut into pieces of one size and scale. Each view carries its labels as a side map.

    Without masks in ``val``, it holds some out only if there are 50 or more. An epoch is by default 1200 crops, or two
    of each piece if that is more.

    Args:
        root: The folder.
        piece_pixels: About how many pixels a piece has. An ordinary photograph is brought to that many.
        max_pieces: The most labelled pieces, unless that is under four for each image. Rare classes keep theirs.
        unlabelled: The share of the crops that are of images without a mask, for further terms or for ``taught_by``.
            They come from at most ``max_images`` pieces.
        labels: Use only so many of the masks, which are drawn at random.
        draw: Which draw that is, as ``evaluate`` counts them from 0.
    """

    def __init__(
        self,
        root: str | None = None,
        *,
        piece_pixels: int = USUAL_SIZE[0] * USUAL_SIZE[1],
        max_pieces: int = MOST_PIECES,
        unlabelled: float = 0.0,
        labels: int | None = None,
        draw: int = 0,
        **kwargs: Any,
    ) -> None:
        for name in _REFUSED:
            if kwargs.get(name):
                raise UserError(f"Training on masks cuts the images into pieces, so it takes no data.{name}.")
        super().__init__(root, **kwargs)
        check_range("data.piece_pixels", piece_pixels, 32**2)
        check_range("data.max_pieces", max_pieces, 1)
        check_range("data.unlabelled", unlabelled, 0, 0.95)
        check_range("data.draw", draw)
        self.piece_pixels = piece_pixels
        self.max_pieces = max_pieces
        self.unlabelled = unlabelled
        self.labels = labels
        self.draw = draw

    @cached_property
    def lessons(self) -> Lessons:
        """What the training masks hold."""
        train, _ = file_sources(self.sources)
        masked = train.with_masks()
        if self.labels is not None:
            check_range("data.labels", self.labels, 1, len(masked))
            masked = masked[drawn_indices(len(masked), self.labels, self.seed, self.draw)]
        skipped = Skipped()
        lessons = Lessons(train, masked.tolist(), self.piece_pixels, self.max_pieces, skipped)
        skipped.check(len(masked), self.max_unreadable)
        if self.crops[0].flip:
            lessons.add_mirror_images()
        return lessons

    @cached_property
    def scored(self) -> FileSource | None:
        """The held-out images that have masks, if there are any."""
        _, val = file_sources(self.sources)
        masked = val.masked_part() if len(val) else None
        if masked is not None:
            self.images.choose_reading([masked])
            for index in evenly_spaced(len(masked), self.probe_images):
                with suppress(UnreadableImageError):  # the scoring reports it
                    masked.labels(index)  # a faulty mask is refused now, and not after the training
        return masked

    @cached_property
    def training_pieces(self) -> ScaledPieces:
        """Each labelled piece once, followed by those that are drawn more often, and by any unlabelled ones."""
        lessons, train = self.lessons, self.sources.train
        pieces = [lessons.pieces[place] for place in lessons.drawn()]
        if self.unlabelled:
            indices = [index for index in range(len(train)) if index not in lessons.sizes]
            others = lessons.geometry.spread_pieces(train, indices, self.max_images or len(indices))
            pieces *= max(1, round(len(others) * (1 - self.unlabelled) / self.unlabelled / len(pieces)))
            pieces += others
        return ScaledPieces(train, lessons.geometry, pieces, lessons.sizes)

    def mask_record(self) -> dict[str, Any]:
        """Return how the images are read, and what ``predict`` must know of their labels."""
        lessons = self.lessons
        used = Subset(file_sources(self.sources)[0], sorted({piece.image for piece in lessons.pieces}))
        record = labels_record(used, self.images, lessons.classes, sorted(set(lessons.sizes.values())))
        return {"reading": self.images.reading.record(), "record": record}

    def monitor_splits(self) -> Splits:
        return self.sources

    def source_of(self, split: Split) -> ImageSource:
        return self.training_pieces if split == "train" else self._monitored_pieces

    def indices_of(self, split: Split) -> Sequence[int]:
        return range(len(self.source_of(split)))

    def side_maps(self, source: ImageSource) -> dict[str, SideMap]:
        return {LABELS: labels_of}

    def probe_batches(self) -> None:
        """Give no probe its images: it would judge the encoder alone, and choose a checkpoint by that."""

    def train_dataloader(self) -> Any:
        self.epoch_size = self.epoch_size or max(_LEAST_EPOCH, 2 * len(self.lessons.pieces))
        return super().train_dataloader()

    def describe(self) -> list[str]:
        lessons = self.lessons
        (height, width), scale = lessons.geometry.size, lessons.geometry.scale
        pieces = sum(not piece.is_mirrored for piece in lessons.pieces)
        training = (
            f"Training on {len(lessons.sizes)} masks with {len(lessons.classes)} classes, as {pieces} "
            f"piece(s) of {width} x {height} at scale {scale:.3g}."
        )
        scoring = "No mask is held out, so there is no score."
        if self.scored is not None:
            scoring = f"Scoring on {min(len(self.scored), self.probe_images)} held-out images."
        return [f"Data: {self.images.layout.describe()}.", f"{training} {scoring}", *self.images.pixel_lines()]

    def _most_held_out(self) -> int:
        layout = self.images.layout
        train, val = layout.images("train"), layout.images("val")
        if train is None or not len(train.with_masks()):
            folder = shlex.quote(str(layout.root))
            raise UserError(
                f"{layout.root} has no training images with masks. `dclfw suggest {folder}` names those to label "
                f"first, and `dclfw data {folder}` shows what is found there."
            )
        masks = self.labels or len(train.with_masks())
        return self.probe_images if val is not None or masks >= _FEWEST_TO_HOLD_OUT else 0

    @cached_property
    def _monitored_pieces(self) -> ScaledPieces:
        """Some pieces of the held-out images. Without those, some of the training images, with no labels."""
        lessons = self.lessons
        if self.scored is None:
            pieces = [lessons.pieces[place] for place in evenly_spaced(len(lessons.pieces), self.monitor_size)]
            return ScaledPieces(self.sources.train, lessons.geometry, pieces, ())
        indices = range(len(self.scored))
        pieces = lessons.geometry.spread_pieces(self.scored, indices, self.monitor_size)
        return ScaledPieces(self.scored, lessons.geometry, pieces, indices)
