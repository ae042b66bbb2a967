"""The labelled images of ``predict``, and the head that is fitted on them."""

import hashlib
import math
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from tqdm import tqdm

from dclfw.base.errors import UnreadableImageError, UserError, check_range, log
from dclfw.base.spacing import evenly_spaced
from dclfw.core.geometry import IGNORE
from dclfw.core.pixel_values import filled
from dclfw.data.files.fingerprint import file_mark
from dclfw.data.files.skipped import Skipped
from dclfw.data.files.source import FileSource, Subset
from dclfw.data.layouts.image_set import Folder, ImageSet
from dclfw.encoders.base import Encoder
from dclfw.features.tiles import Tiling
from dclfw.metrics.probe import class_ious, pooled_scores
from dclfw.prediction.head import LabelledFeatures, cross_validate, example_of, fit_head, tilings_for
from dclfw.prediction.saved import SavedHead

_MOST_IMAGES = 512
_MOST_VALUES = 2**29  # 2 GB of float32 features


class LabelledImages:
    """A folder's training images that have masks.

    Args:
        folder: Where the images are, and how they are read.
        count: How many of them to draw. They are those of ``evaluate``'s first draw. By default, all.
    """

    def __init__(self, folder: Folder, count: int | None) -> None:
        self._images = ImageSet(folder)
        self._source = _with_masks(self._images, count)

    def __len__(self) -> int:
        return len(self._source)

    def mask_files(self) -> set[Path]:
        """Return the resolved paths of the masks of every split."""
        paths = set()
        for split in ("train", "val", "test"):
            source = self._images.layout.images(split)
            if not source:
                continue
            for index in source.with_masks().tolist():
                if path := source.label_file(index):
                    paths.add(path.resolve())
        return paths

    def read_for(self, encoder: Encoder) -> None:
        """Read the images with the channels and the value range that suit an encoder, and tell the user how."""
        self._images.choose_reading([self._source], encoder.values, encoder.in_channels)
        self._images.announce()

    def digest(self) -> str:
        """Return a text that changes with the images, their masks, and how either is read."""

        @cache  # one file may hold the labels of all images
        def mark(path: Path | None) -> Any:
            return file_mark(path) if path and path.is_file() else None

        source = self._source
        marks = [(mark(source.path(index)), mark(source.label_file(index))) for index in range(len(source))]
        settings = (self._images.reading, self._images.folder.ignore_index, self._colors(), dict(source.class_names))
        return hashlib.sha256(repr((marks, settings)).encode()).hexdigest()[:16]

    def fit(self, encoder: Encoder, skipped: Skipped, origin: dict[str, Any]) -> SavedHead:
        """Fit a head, and estimate its scores by cross-validation. Its record begins with ``origin``."""
        sizes = self._sizes(skipped)
        tilings = tilings_for(list(sizes.values()) or [(1, 1)])
        examples = self._encode(encoder, tilings, _affordable(encoder, tilings, sizes), skipped)
        if not examples:
            raise UserError(f"None of the images in {self._images.layout.root} can be read with its mask.")

        head = fit_head(examples, tilings)
        counts = cross_validate(examples, tilings)
        ious = dict(enumerate(class_ious(counts).tolist()))
        classes = [
            {"index": index, "name": self._source.class_names.get(index, ""), "iou": ious.get(index, math.nan)}
            for index in head.classes.tolist()
        ]
        learned = {*head.classes.tolist(), self._images.folder.ignore_index}
        record = {
            **origin,
            "classes": classes,
            "unlabelled_classes": [name for index, name in self._source.class_names.items() if index not in learned],
            "scores": {f"cross_validation/{key}": value for key, value in pooled_scores(counts).items()},
            "labelled": len(examples),
            "colors": self._colors(),
            "is_wide": self._images.sample.is_wide,
            "ignore_index": self._images.folder.ignore_index,
        }
        return SavedHead(head, self._images.reading, record)

    def _sizes(self, skipped: Skipped) -> dict[int, tuple[int, int]]:
        """Return the height and width of each image that can be opened, by its index."""
        sizes = {}
        for index in range(len(self._source)):
            try:
                width, height = self._source.picture(index).size
            except UnreadableImageError as error:
                skipped.add([str(error)])
            else:
                sizes[index] = (height, width)
        return sizes

    def _encode(
        self, encoder: Encoder, tilings: list[Tiling], indices: list[int], skipped: Skipped
    ) -> list[LabelledFeatures]:
        examples = []
        for index in tqdm(indices, "Encoding the labelled images", unit="image"):
            try:
                image = self._source.picture(index).decode(1)
                labels = self._source.labels(index)
            except UnreadableImageError as error:
                skipped.add([str(error)])
            else:
                examples.append(example_of(encoder, tilings, filled(image), mark_nodata(labels, image, IGNORE)))
        return examples

    def _colors(self) -> dict[str, int]:
        """Return each class's first color, if the masks are in color."""
        masks = self._source.mask_set()
        if not masks or not masks.format.colors:
            return {}
        return {str(index): color for color, index in reversed(masks.format.colors.classes.items())}


def mark_nodata(labels: Tensor, image: Tensor, value: int) -> Tensor:
    """Return ``labels`` (H, W) with ``value`` wherever the image (C, H, W) has no data."""
    if not image.is_floating_point():
        return labels
    return labels.masked_fill(image[0].isnan(), value)


def _with_masks(images: ImageSet, count: int | None) -> FileSource:
    train = images.layout.images("train")
    source = None if train is None else train.masked_part()
    if source is None:
        raise UserError(f"{images.layout.root} has no training images with masks. `dclfw data` shows what is there.")
    if count is not None:
        check_range("--labels", count, 1, len(source))
        drawn = np.random.default_rng((0, 0)).choice(len(source), count, replace=False)
        source = Subset(source, np.sort(drawn))
    if len(source) > _MOST_IMAGES:
        log.warning("The head is fitted on %d of the %d labelled images, evenly spaced.", _MOST_IMAGES, len(source))
        source = Subset(source, evenly_spaced(len(source), _MOST_IMAGES))
    return source


def _affordable(encoder: Encoder, tilings: list[Tiling], sizes: dict[int, tuple[int, int]]) -> list[int]:
    """Return the indices of as many of the images, evenly spaced, as have room for their features."""
    depth = encoder.channels[encoder.level_near(tilings[0].stride)]
    patches = sum(math.prod(tiling.grid(*size)) for tiling in tilings for size in sizes.values())
    count = max(2, len(sizes) * _MOST_VALUES // max(1, depth * patches))
    indices = list(sizes)
    chosen = [indices[place] for place in evenly_spaced(len(indices), count)]
    if len(chosen) < len(indices):
        log.warning(
            "Only %d of the %d labelled images are used, as their features take 2 GB.", len(chosen), len(indices)
        )
    return chosen
