"""The labelled images of ``predict``, and the head that is fitted on them."""

import hashlib
import math
import shlex
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from dclfw.base.errors import UnreadableImageError, UserError, check_range, log
from dclfw.base.ledger import digest_of
from dclfw.data.files import parts
from dclfw.data.files.dividing import Dividing
from dclfw.data.files.levels import refuse_other_ranges
from dclfw.data.files.skipped import Skipped
from dclfw.data.files.source import FileSource, Subset
from dclfw.data.layouts.image_set import Folder, ImageSet
from dclfw.data.loading.choosing import drawn_indices, with_every_class
from dclfw.data.related import related_groups
from dclfw.encoders.base import Encoder
from dclfw.engine.inference.labelled_pieces import MOST_EXAMPLES, Encoded, LabelledPieces
from dclfw.metrics.scores.intervals import miou_interval
from dclfw.metrics.scores.probe import class_ious, pooled_scores
from dclfw.prediction.examples import classes_in
from dclfw.prediction.fitting import cross_validate, fit_head
from dclfw.prediction.records import labels_record
from dclfw.prediction.saved import SavedHead, response_of

_MOST_RELATED = 2048  # images among which relatives are sought, also through those that were not drawn


class LabelledImages:
    """A folder's training images that have masks.

    Args:
        folder: Where the images are, and how they are read.
        count: How many of them to draw. They are those of ``evaluate``'s first draw. By default, all.
    """

    def __init__(self, folder: Folder, count: int | None) -> None:
        self._images = ImageSet(folder)
        train = self._images.layout.images("train")
        masked = None if train is None else train.masked_part()
        if masked is None:
            root = str(self._images.layout.root)
            raise UserError(
                f"{root} has no training images with masks. `dclfw data {shlex.quote(root)}` shows what is there."
            )
        self._all = masked
        self._indices = _chosen(masked, count)
        self._source = Subset(masked, self._indices)

    def __len__(self) -> int:
        return len(self._source)

    def splits(self) -> list[FileSource]:
        """Return the images of every split, with masks or without."""
        return self._images.layout.all_images()

    def mask_files(self) -> set[Path]:
        """Return the resolved paths of the masks of every split."""
        paths: set[Path] = set()
        for source in self.splits():
            for index in source.with_masks().tolist():
                paths.update(path.resolve() for path in source.label_files(index))
        return paths

    def dividing(self) -> Dividing:
        """Return what these images tell of the pages of new ones. It follows :meth:`read_for`."""
        own = self._images.folder.dividing()
        return own._replace(pages=own.pages or self._images.layout.pages, channels=self._images.reading.channels)

    def read_for(self, encoder: Encoder) -> None:
        """Read the images with the channels and the value range that suit an encoder, and tell the user how."""
        self._images.choose_reading([self._source, self._all], encoder.values, encoder.in_channels)
        if self._images.folder.value_range is None:
            refuse_other_ranges(self._source)
        self._images.announce()

    def digest(self) -> str:
        """Return a text that changes with the images, their masks, and how either is read."""

        @cache  # one file may hold the labels of all images
        def mark(path: Path) -> str | None:
            return digest_of(path) if path.is_file() else None

        source = self._source
        marks = [
            tuple(map(mark, [parts.file_of(source.path(index)), *source.label_files(index)]))
            for index in range(len(source))
        ]
        masks = source.mask_set()
        colors = sorted(masks.format.colors.classes.items()) if masks and masks.format.colors else None
        settings = (self._images.reading, self._images.folder.ignore_index, colors, dict(source.class_names))
        said = [value for value in (self._images.folder.mask_kind, self._images.folder.masks_drawn) if value]
        return hashlib.sha256(repr((marks, source.names().tolist(), settings, *said)).encode()).hexdigest()[:16]

    def fit(self, encoder: Encoder, skipped: Skipped, origin: dict[str, Any]) -> SavedHead:
        """Fit a head, and estimate its scores by cross-validation. Its record begins with ``origin``."""
        pieces = LabelledPieces(self._source, encoder, skipped)
        if not len(pieces):
            raise UserError(f"None of the images in {self._images.layout.root} can be read with its mask.")
        encoded = pieces.encode()
        head = fit_head(encoded.examples, encoded.tilings)
        groups = self._groups(encoded.origins)
        scores, ious = _estimate(encoded, groups)
        used = Subset(self._source, sorted(set(encoded.origins)))
        record = {
            **origin,
            **labels_record(used, self._images, head.classes.tolist(), encoded.sizes),
            "response": response_of(encoder),
            "scores": {f"cross_validation/{key}": value for key, value in scores.items()},
            "groups": len(set(groups)),
        }
        for row in record["classes"]:
            row["iou"] = ious.get(row["index"], math.nan)
        return SavedHead(head, self._images.reading, record, encoded.gauge)

    def _groups(self, origins: list[int]) -> list[int]:
        """Return the group of related images that each of these images is in."""
        if len(self._all) <= _MOST_RELATED:
            return related_groups(self._all)[self._indices][origins].tolist()
        return related_groups(self._source)[origins].tolist()


def _estimate(encoded: Encoded, groups: list[int]) -> tuple[dict[str, float], dict[int, float]]:
    """Return the cross-validated scores, and each class's IoU. It takes two groups, or else they are NaN."""
    if len(set(groups)) < 2:
        return dict.fromkeys(("accuracy", "miou", "miou_low", "miou_high"), math.nan), {}
    counts = cross_validate(encoded.examples, encoded.tilings, groups)
    low, high = miou_interval(counts, groups)
    total = counts.sum(dim=0)
    return {**pooled_scores(total), "miou_low": low, "miou_high": high}, dict(enumerate(class_ious(total).tolist()))


def _chosen(source: FileSource, count: int | None) -> np.ndarray:
    """Return the indices of ``count`` drawn images, or of all. Of too many, every class keeps some."""
    indices = np.arange(len(source))
    if count is not None:
        check_range("--labels", count, 1, len(source))
        indices = indices[drawn_indices(len(source), count, 0, 0)]
    if len(indices) <= MOST_EXAMPLES:
        return indices
    classes = [_classes_of(source, index) for index in tqdm(indices.tolist(), "Reading the masks", unit="mask")]
    chosen = with_every_class(classes, MOST_EXAMPLES)
    log.info("The head is fitted on %d of the %d labelled images, which hold every class.", len(chosen), len(indices))
    return indices[chosen]


def _classes_of(source: FileSource, index: int) -> list[int]:
    try:
        return classes_in(source.labels(index)).tolist()
    except UnreadableImageError:
        return []
