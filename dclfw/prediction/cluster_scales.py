"""The scale at which images are encoded for clustering, where no label tells how large things are.

The recipe ``frozen`` fits its head on whole images of one size, and the head clusters best what it has seen.
So an image is brought to that many pixels, in its own shape, unless that would squeeze a mosaic.
"""

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor

from dclfw.encoders.base import Encoder
from dclfw.features.tiles import Tiling
from dclfw.heads.spectral import VIEW_PIXELS, SpectralHead
from dclfw.prediction.scales import LARGEST_SCALE
from dclfw.prediction.tilings import Size, lost_variance, probe_cell

_STRIDE = 16
_PROBE_PIXELS = 192 * 256
_TILE_SIDE = 512  # in pixels, after scaling
_LARGEST_LEAST_SCALE = 4  # so that a mosaic among thumbnails does not take days
_NEARLY_OWN_SIZE = 0.7  # shrinking by less than this squeezes nothing
_JUDGED_SIDE = 2048  # in pixels, which bounds the time that a large image takes
_MOST_LOST_VARIANCE = 0.01  # nine in ten of Dubai's, CamVid's or COCO's images lose about this or more when halved


class Seen(NamedTuple):
    """How a model's head has seen its images. A model without one gets the recipe's view, and no enlargement."""

    view_pixels: int = VIEW_PIXELS
    enlargement: float = 1

    @classmethod
    def by(cls, encoder: Encoder) -> "Seen":
        if not isinstance(encoder.head, SpectralHead):
            return cls()
        return cls(int(encoder.head.view_pixels), float(encoder.head.enlargement))

    def whole(self, size: Size) -> float:
        """Return the scale that gives an image of this size the view's number of pixels."""
        view_cell = _STRIDE * math.sqrt(self.view_pixels / _PROBE_PIXELS)
        return min(view_cell / probe_cell(size), LARGEST_SCALE)


def tiling_for(encoder: Encoder) -> Tiling:
    """Return the tiling of scale 1. As in every probe, a patch of 14 pixels stands for 16 of the image."""
    cell = 2 ** round(math.log2(encoder.strides[encoder.level_near(_STRIDE)]))
    return Tiling(cell, (_TILE_SIDE // cell, _TILE_SIDE // cell), _STRIDE)


def scale_of(size: Size, least: float, seen: Seen) -> float:
    """Return the scale that gives an image the view's number of pixels, or the set's ``least`` if that is larger."""
    return round(max(seen.whole(size), least), 4)


def least_scale(typical: Size, images: Iterable[Tensor], seen: Seen) -> float:
    """Return the scale of a set's ``typical`` image. Larger images take it too, and so are tiled and not squeezed.

    A set of large images is shrunk only as far as that loses next to no detail in some of its ``images`` (C, H, W).
    So photographs of many pixels are seen nearly whole, and mosaics at their own resolution, or enlarged as the tiles
    were that the head was fitted on.
    """
    scale = min(seen.whole(typical), _LARGEST_LEAST_SCALE)
    parts = [_middle(image) for image in images] if scale < _NEARLY_OWN_SIZE else []
    while parts and _blurs(parts, scale):
        scale *= 2
        if scale >= _NEARLY_OWN_SIZE:
            return min(max(1, seen.enlargement), _LARGEST_LEAST_SCALE)
    return scale


def _blurs(images: Iterable[Tensor], scale: float) -> bool:
    """Tell whether most images lose detail at a scale. Up to a half even sharp ones lose little, so that is tried."""
    return statistics.median(lost_variance(image, max(2, 1 / scale)) for image in images) > _MOST_LOST_VARIANCE


def _middle(image: Tensor) -> Tensor:
    """Return a copy of the middle of an image (C, H, W)."""
    top, left = (max(0, (side - _JUDGED_SIDE) // 2) for side in image.shape[1:])
    return image[:, top : top + _JUDGED_SIDE, left : left + _JUDGED_SIDE].clone()
