"""Where an image is cut for a probe, which sees every image at one size.

That size would squeeze a long strip, and shrink a mosaic far more than the images beside it. Both are cut into pieces,
and every other image stays whole.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.data.files import decode
from dclfw.data.files.source import FileSource
from dclfw.data.loading.choosing import equal_parts
from dclfw.data.source import ImageSource
from dclfw.data.views.crop import Window, is_strip

_MOSAIC_AREA = 4  # times that of the typical image, so that things would be seen at half their size or less
_LEAST_MOSAIC_SIDE = 0.75  # as a share of the typical image's. A narrower image is cut as a strip.
_SHORTEST_PIECE = 32  # pixels, which keeps a line of pixels from becoming thousands of pieces
_MEASURED_IMAGES = 17  # of each split


class Cutting(NamedTuple):
    """The rule by which the images of one data set are cut."""

    size: tuple[int, int]
    """The (height, width) that each piece is brought to."""
    typical: tuple[int, int] | None = None
    """The (width, height) of the median image, strips apart, of the split in which that is smallest."""

    @classmethod
    def of(cls, sources: Sequence[ImageSource], size: tuple[int, int]) -> "Cutting":
        """Return the one rule for all splits of a data set, from the sizes of some of their images."""
        medians = [median for source in sources if (median := _median_size(source)) is not None]
        return cls(size, min(medians, key=math.prod, default=None))

    def windows(self, width: int, height: int) -> list[Window]:
        """Return the pieces of an image, row by row. They hold each of its pixels once."""
        across, down = self._mosaic_grid(width, height)
        if is_strip(width / across, height / down):
            squeeze = (width / across) / (height / down) * self.size[0] / self.size[1]
            if width / across > height / down:
                across *= max(1, round(squeeze))
            else:
                down *= max(1, round(1 / squeeze))
        return [
            Window(left, top, right - left, bottom - top)
            for top, bottom in _parts(height, down)
            for left, right in _parts(width, across)
        ]

    def quotas(self, source: ImageSource, indices: Sequence[int], total: int) -> dict[int, int]:
        """Return how many pieces each of some images may give, by its index, for about ``total`` in all."""
        sizes = (_size_of(source, index) for index in indices)
        pieces = [1 if size is None else len(self.windows(*size)) for size in sizes]
        return {index: max(1, part) for index, part in zip(indices, equal_parts(pieces, total), strict=True)}

    def _mosaic_grid(self, width: int, height: int) -> tuple[int, int]:
        """Return the columns and rows that give a mosaic's pieces the typical size, and 1 x 1 for another image."""
        if self.typical is None:
            return 1, 1
        across, down = width / self.typical[0], height / self.typical[1]
        if across * down < _MOSAIC_AREA or min(across, down) < _LEAST_MOSAIC_SIDE:
            return 1, 1
        return round(across), round(down)


def _parts(length: int, count: int) -> list[tuple[int, int]]:
    """Return the starts and ends of ``count`` equal parts of a side, or of fewer if they would be too short."""
    count = max(1, min(count, length // _SHORTEST_PIECE))
    return list(pairwise(length * part // count for part in range(count + 1)))


def _median_size(source: ImageSource) -> tuple[int, int] | None:
    """Return the median width and height of some of a source's images that are no strips, if there are any."""
    sizes = (_size_of(source, index) for index in evenly_spaced(len(source), _MEASURED_IMAGES))
    ordinary = sorted((size for size in sizes if size is not None and not is_strip(*size)), key=math.prod)
    return ordinary[(len(ordinary) - 1) // 2] if ordinary else None


def _size_of(source: ImageSource, index: int) -> tuple[int, int] | None:
    """Return an image's width and height, or None if it cannot be read. The loader then says why."""
    try:
        if isinstance(source, FileSource) and source.is_in_files:
            return decode.upright_size(source.path(index))
        return source.at_visit(0, 0).picture(index).size
    except UserError:
        return None
