"""From labelled files to a head's scales, its gauge, and the features of the images or of their pieces."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from torch import Tensor
from tqdm import tqdm

from dclfw.base.errors import UnreadableImageError, log
from dclfw.base.spacing import evenly_spaced
from dclfw.core.geometry import IGNORE
from dclfw.core.pixel_values import filled
from dclfw.data.files.skipped import Skipped
from dclfw.data.files.source import FileSource
from dclfw.data.loading.choosing import with_every_class
from dclfw.encoders.base import Encoder
from dclfw.features.tiles import Tiling
from dclfw.prediction.examples import Example, classes_in, example_of
from dclfw.prediction.gauge import Gauge
from dclfw.prediction.scales import LEAST_OCTAVES, Seen, decide, octaves_between, size_hint
from dclfw.prediction.tilings import Piece, Size, pieces_of, tilings_for, typical_size

MOST_EXAMPLES = 512
"""The most images, or pieces of large ones, that a head is fitted on. A linear head gains little from more."""

_MOST_VALUES = 2**29  # 2 GB of float32 features
_JUDGED_IMAGES = 8


class Encoded(NamedTuple):
    """The labelled images, ready for fitting."""

    tilings: list[Tiling]
    gauge: Gauge
    sizes: list[Size]
    """The sizes that the images have at the head's scale, each once."""
    examples: list[Example]
    origins: list[int]
    """The index of each example's image."""


class _Part(NamedTuple):
    """A labelled image, or a piece of a large one."""

    image: int
    piece: Piece


class LabelledPieces:
    """Encodes labelled images. Those that cannot be read are passed over, and ``skipped`` is told."""

    def __init__(self, source: FileSource, encoder: Encoder, skipped: Skipped) -> None:
        self._source = source
        self._encoder = encoder
        self._skipped = skipped
        self._sizes = {index: (labels.shape[0], labels.shape[1]) for index, _, labels in self._read(range(len(source)))}
        self._scales = dict.fromkeys(self._sizes, 1.0)

    def __len__(self) -> int:
        return len(self._sizes)

    def encode(self) -> Encoded:
        """Choose the scales by the images of the typical size, bring the others to it, and encode all."""
        typical = typical_size(self._sizes.values())
        usual = [index for index, size in self._sizes.items() if abs(octaves_between(size, typical)) < LEAST_OCTAVES]
        judged = self._read(usual[place] for place in evenly_spaced(len(usual), _JUDGED_IMAGES))
        tilings = tilings_for(typical, ((image, labels) for _, image, labels in judged))

        is_mosaic = len(pieces_of(typical, tilings[0].cell)) > 1
        cell = tilings[-2].cell if is_mosaic else tilings[0].cell  # a gauge learns more from many small pieces
        parts = [_Part(index, piece) for index in usual for piece in pieces_of(self._sizes[index], cell)]
        gauged = [parts[place] for place in evenly_spaced(len(parts), MOST_EXAMPLES)]
        gauge = Gauge.fit(self._encoder, (image for _, image, _ in self._cut(gauged)), len(gauged), cell)
        self._find_scales(gauge, usual)

        chosen = self._affordable(tilings)
        examples = []
        origins = []
        for index, image, labels in tqdm(self._cut(chosen), "Encoding the labelled images", len(chosen), unit="image"):
            scaled = [tiling.enlarging(self._scales[index]) for tiling in tilings]
            if (labels != IGNORE).any():  # all of its labels may lie on pixels without data
                examples.append(example_of(self._encoder, scaled, image, labels))
                origins.append(index)
        sizes = {
            (max(1, round(height * self._scales[index])), max(1, round(width * self._scales[index])))
            for index, (height, width) in self._sizes.items()
        }
        return Encoded(tilings, gauge, sorted(sizes), examples, origins)

    def _find_scales(self, gauge: Gauge, usual: Collection[int]) -> None:
        """Note the scale of the images that plainly show the ``usual`` ones' scenes at another resolution."""
        usual_sizes = [self._sizes[index] for index in usual]
        seen = {}
        for index, image, _ in self._read(index for index in self._sizes if index not in usual):
            by_size, has_their_shape = size_hint(self._sizes[index], usual_sizes)
            seen[index] = Seen(gauge.sight(self._encoder, image, [by_size]), by_size, has_their_shape)
        for (index, image_seen), verdict in zip(seen.items(), decide(gauge, list(seen.values())), strict=True):
            if verdict.is_decided and verdict.octaves == image_seen.by_size:
                self._scales[index] = 2**verdict.octaves
        if resized := sum(scale != 1 for scale in self._scales.values()):
            log.info("%d of the labelled images have another resolution, and are brought to that of the rest.", resized)

    def _affordable(self, tilings: Sequence[Tiling]) -> list[_Part]:
        """Return the parts that have labels, or as many of them as have room for their features."""
        parts = []
        classes = []
        patches = 0
        for index in self._sizes:
            labels = self._source.labels(index)
            scaled = [tiling.enlarging(self._scales[index]) for tiling in tilings]
            for piece in pieces_of(self._sizes[index], scaled[0].cell):
                if own := set(classes_in(labels[piece]).tolist()):
                    parts.append(_Part(index, piece))
                    classes.append(own)
                    patches += sum(math.prod(tiling.grid(*labels[piece].shape)) for tiling in scaled)
        depth = self._encoder.channels[self._encoder.level_near(tilings[0].stride)]
        most = min(MOST_EXAMPLES, max(2, len(parts) * _MOST_VALUES // max(1, depth * patches)))
        chosen = with_every_class(classes, most)
        if len(chosen) < len(parts):
            log.info(
                "The head is fitted on %d of %d images or pieces, which hold every class.", len(chosen), len(parts)
            )
        return [parts[place] for place in chosen]

    def _cut(self, parts: Iterable[_Part]) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Yield the image's index, the pixels and the labels of each part. Each image is decoded once."""
        pieces = defaultdict(list)
        for index, piece in parts:
            pieces[index].append(piece)
        for index, image, labels in self._read(pieces):
            for rows, cols in pieces[index]:
                yield index, image[:, rows, cols], labels[rows, cols]

    def _read(self, indices: Iterable[int]) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Yield the index, the pixels (C, H, W) and the labels (H, W) of each image that can be read."""
        for index in indices:
            try:
                image = self._source.picture(index).decode(1)
                labels = self._source.labels(index)
            except UnreadableImageError as error:
                self._skipped.add([str(error)])
            else:
                yield index, filled(image), mark_nodata(labels, image, IGNORE)


def mark_nodata(labels: Tensor, image: Tensor, value: int) -> Tensor:
    """Return ``labels`` (H, W) with ``value`` wherever the image (C, H, W) has no data."""
    if not image.is_floating_point():
        return labels
    return labels.masked_fill(image[0].isnan(), value)
