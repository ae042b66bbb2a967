"""Which pieces of a set's images a U-Net is trained on, and how often each is drawn."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from torch import Tensor
from tqdm import tqdm

from dclfw.base.errors import UnreadableImageError, UserError, log
from dclfw.base.spacing import evenly_spaced
from dclfw.core.geometry import IGNORE
from dclfw.data.files import parts
from dclfw.data.files.skipped import Skipped
from dclfw.data.loading.choosing import with_every_class
from dclfw.data.loading.cutting import size_of
from dclfw.data.source import ImageSource
from dclfw.prediction.fitting import check_two_classes
from dclfw.prediction.tilings import Size, typical_size
from dclfw.segmentation.pieces import Geometry, Piece

MOST_PIECES = 256
"""The default limit on the labelled pieces, as a short training sees no more."""

_MOST_MIRRORED = 32
_JUDGED_IMAGES = 12
_PIECES_PER_IMAGE = 4
_RARE_BELOW = 0.25  # of the pieces. Rarer classes are drawn more often, as in LVIS (Gupta et al., 2019).


class Lessons:
    """What the masks of some images hold.

    Args:
        source: The training images.
        masked: The indices of those whose masks are used.
        pixels: About how many pixels a piece has.
        most: The most pieces, unless that is under four for each image.
        skipped: It is told of the files that cannot be read.
    """

    def __init__(self, source: ImageSource, masked: Sequence[int], pixels: int, most: int, skipped: Skipped) -> None:
        self._source = source
        self._skipped = skipped
        self.sizes: dict[int, Size] = {index: size for index in masked if (size := self._size(index))}
        """The height and width of each image that can be read."""
        if not self.sizes:
            raise UserError(f"None of the images with masks can be read. {min(skipped.reasons)}")
        typical = typical_size(self.sizes.values())
        judged = [list(self.sizes)[place] for place in evenly_spaced(len(self.sizes), _JUDGED_IMAGES)]
        self.geometry = Geometry.of(typical, list(self._examples(judged)), pixels)

        found = [(piece, areas) for piece, areas in self._areas() if areas]
        chosen = with_every_class([areas for _, areas in found], max(most, _PIECES_PER_IMAGE * self._whole_images()))
        if len(chosen) < len(found):
            log.info("Training on %d of %d labelled pieces (--data.max_pieces).", len(chosen), len(found))
        self.pieces = [found[place][0] for place in chosen]
        self.areas: list[Counter[int]] = [found[place][1] for place in chosen]
        """Each piece's pixels of each class."""
        self.classes = sorted(set().union(*self.areas))
        check_two_classes(self.classes)

    def add_mirror_images(self) -> None:
        """Add each piece's mirror image, if they are few. A frozen model gives that other features."""
        if len(self.pieces) <= _MOST_MIRRORED:
            self.pieces += [piece._replace(is_mirrored=True) for piece in self.pieces]
            self.areas += self.areas

    def drawn(self) -> list[int]:
        """Return the places of the pieces in one pass: each once, and then again those with rare classes."""
        holders = Counter(index for areas in self.areas for index in areas)
        places = list(range(len(self.areas)))
        for place, areas in enumerate(self.areas):
            share = min(holders[index] for index in areas) / len(self.areas)
            places += [place] * max(0, round(math.sqrt(_RARE_BELOW / share)) - 1)
        return places

    def class_weights(self) -> list[float]:
        """Return each class's weight in the loss: one over the square root of its area, as mIoU counts all alike."""
        total: Counter[int] = Counter()
        for place in self.drawn():
            total.update(self.areas[place])
        return [math.sqrt(total.total() / total[index]) for index in self.classes]

    def _whole_images(self) -> int:
        """Return how many images have masks. The windows of a large raster count as one."""
        paths = {index: self._source.file_of(index) for index in self.sizes}
        return len({index if path is None else parts.uncut(path) for index, path in paths.items()})

    def _size(self, index: int) -> Size | None:
        size = size_of(self._source, index)
        if size is None:
            next(self._examples([index]), None)  # which says why
            return None
        return size[1], size[0]

    def _examples(self, indices: Sequence[int]) -> Iterator[tuple[Tensor, Tensor]]:
        for index in indices:
            try:
                yield self._source.image(index), self._source.labels(index)
            except UnreadableImageError as error:
                self._skipped.add([str(error)])

    def _areas(self) -> Iterator[tuple[Piece, Counter[int]]]:
        for index, size in tqdm(self.sizes.items(), "Reading the masks", unit="mask", leave=False, disable=None):
            try:
                labels = self._source.labels(index)
            except UnreadableImageError as error:
                self._skipped.add([str(error)])
                continue
            for piece in self.geometry.pieces(index, size):
                part = labels[piece.rows, piece.cols]
                counts = part[part != IGNORE].bincount()
                yield piece, Counter({found: int(counts[found]) for found in counts.nonzero()[:, 0].tolist()})
