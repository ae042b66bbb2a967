"""Where an image is cut for a probe, which sees every image at one size.

That size would squeeze a long strip, and shrink a mosaic far more than the images beside it. Both are cut into pieces,
and every other image stays whole. Where all images are large, their masks tell whether they are mosaics.
"""

import math
import statistics
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.data.files import decode
from dclfw.data.files.source import FileSource
from dclfw.data.loading.choosing import equal_parts
from dclfw.data.loading.mask_detail import detail_of
from dclfw.data.source import ImageSource
from dclfw.data.views.crop import Window, is_strip

DEFAULT_SIZE = (192, 256)
"""The default of ``data.probe_size``."""

_MOSAIC_AREA = 4  # times that of the typical image, so that things would be seen at half their size or less
_LEAST_MOSAIC_SIDE = 0.75  # as a share of the typical image's. A narrower image is cut as a strip.
_SHORTEST_PIECE = 32  # pixels, which keeps a line of pixels from becoming thousands of pieces
_MEASURED_IMAGES = 17  # of each split
_JUDGED_MASKS = 12
_STRIDE = 16
_LARGE_AREA = 9  # times that of the probe's size. A set of smaller images is seen whole, whatever its masks show.
# Whole images of CamVid, Dubai and COCO lose 0.18 to 0.19 of their labels' variance, and mosaics of 3 x 3 about 0.4.
_LOST_OF_MOSAIC = 0.35
_LOST_OF_PIECE = 0.2
_MIXED_OF_MOSAIC = 0.15  # A photograph with a few small things loses much too, but in few of its patches.


class _Image(NamedTuple):
    source: ImageSource
    number: int
    size: tuple[int, int]
    """Its width and height."""


class Cutting(NamedTuple):
    """The rule by which the images of one data set are cut."""

    size: tuple[int, int]
    """The (height, width) that each piece is brought to."""
    typical: tuple[int, int] | None = None
    """The (width, height) of the median image, strips apart, of the split in which that is smallest.

    In a set of nothing but mosaics, it is the size that their masks call for.
    """

    @classmethod
    def of(cls, sources: Sequence[ImageSource], size: tuple[int, int]) -> "Cutting":
        """Return the one rule for all splits of a data set, from some of their images.

        Only at the default ``size`` do the masks have a say. Another size is the user's own choice of the scale.
        """
        by_split = [_some_images(source) for source in sources]
        medians = [median for images in by_split if (median := _median_size(images)) is not None]
        cutting = cls(size, min(medians, key=math.prod, default=None))
        if tuple(size) != DEFAULT_SIZE:
            return cutting
        labelled = [image for images in by_split for image in images if image.source.labelled]
        judged = [labelled[place] for place in evenly_spaced(len(labelled), _JUDGED_MASKS)]
        return cutting._for_mosaics(judged) if cutting._squeezes_mosaics(judged) else cutting

    def windows(self, width: int, height: int) -> list[Window]:
        """Return the pieces of an image, row by row. They hold each of its pixels once."""
        across, down = self._grid(width, height)
        return [
            Window(left, top, right - left, bottom - top)
            for top, bottom in _parts(height, down)
            for left, right in _parts(width, across)
        ]

    def quotas(self, source: ImageSource, indices: Sequence[int], total: int) -> dict[int, int]:
        """Return how many pieces each of some images may give, by its index, for about ``total`` in all."""
        sizes = (size_of(source, index) for index in indices)
        pieces = [1 if size is None else len(self.windows(*size)) for size in sizes]
        return {index: max(1, part) for index, part in zip(indices, equal_parts(pieces, total), strict=True)}

    def _squeezes_mosaics(self, images: Sequence[_Image]) -> bool:
        """Tell whether this rule leaves large pieces, whose masks show far more than those of a photograph."""
        areas = [math.prod(image.size) / math.prod(self._grid(*image.size)) for image in images]
        if not areas or statistics.median_low(areas) < _LARGE_AREA * math.prod(self.size):
            return False
        detail = detail_of(self._masks(images))
        return detail.lost > _LOST_OF_MOSAIC and detail.mixed > _MIXED_OF_MOSAIC

    def _for_mosaics(self, images: Sequence[_Image]) -> "Cutting":
        """Return the rule whose pieces have the probe's size, doubled while they lose no more than photographs do."""
        height, width = self.size
        while 2 * width < max(image.size[0] for image in images):
            coarser = self._replace(typical=(2 * width, 2 * height))
            if detail_of(coarser._masks(images)).lost > _LOST_OF_PIECE:
                break
            height, width = 2 * height, 2 * width
        return self._replace(typical=(width, height))

    def _masks(self, images: Sequence[_Image]) -> Iterator[tuple[Tensor, tuple[int, int]]]:
        """Yield each image's labels (H, W), with the rows and columns of patches that all of its pieces have."""
        for image in images:
            try:
                labels = image.source.at_visit(0, 0).labels(image.number)
            except UserError:  # the loader meets it too, and says why
                continue
            across, down = self._grid(*image.size)
            yield labels, (down * self.size[0] // _STRIDE, across * self.size[1] // _STRIDE)

    def _grid(self, width: int, height: int) -> tuple[int, int]:
        """Return the columns and rows of an image's pieces."""
        across, down = self._mosaic_grid(width, height)
        if not is_strip(width / across, height / down):
            return across, down
        squeeze = (width / across) / (height / down) * self.size[0] / self.size[1]
        if width / across > height / down:
            return across * max(1, round(squeeze)), down
        return across, down * max(1, round(1 / squeeze))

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


def _some_images(source: ImageSource) -> list[_Image]:
    """Return some evenly spaced images of a source, less those that cannot be read."""
    sizes = {index: size_of(source, index) for index in evenly_spaced(len(source), _MEASURED_IMAGES)}
    return [_Image(source, index, size) for index, size in sizes.items() if size is not None]


def _median_size(images: Sequence[_Image]) -> tuple[int, int] | None:
    """Return the median width and height of those images that are no strips, if there are any."""
    ordinary = sorted((image.size for image in images if not is_strip(*image.size)), key=math.prod)
    return ordinary[(len(ordinary) - 1) // 2] if ordinary else None


def size_of(source: ImageSource, index: int) -> tuple[int, int] | None:
    """Return an image's width and height, or None if it cannot be read. The loader then says why."""
    try:
        if isinstance(source, FileSource) and source.is_in_files:
            return decode.upright_size(source.path(index))
        return source.at_visit(0, 0).picture(index).size
    except UserError:
        return None
