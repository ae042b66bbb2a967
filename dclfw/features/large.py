"""An encoder's map of a large raster, window by window."""

import math
from collections.abc import Iterator

import torch.nn.functional as F
from torch import Tensor

from dclfw.core.pixel_values import filled
from dclfw.data.files.large_image import LargeImage, windows_over
from dclfw.data.files.parts import Box
from dclfw.encoders.base import Encoder
from dclfw.features.tiles import Tiling, pixels_under, tiled_map

_CORE_PATCHES = 72  # along a window's side. With its margins, that is three tiles which overlap as they should.
_MARGIN_PATCHES = 4


def map_windows(encoder: Encoder, image: LargeImage, tiling: Tiling) -> Iterator[tuple[Box, Tensor]]:
    """Yield the rows and columns of the patches in each window of ``tiling.grid``, with their features (D, h, w)."""
    grid = tiling.grid(*image.shape)
    image = image.for_cells(tiling.cell)
    tiling = tiling.enlarging(image.shrink)
    core = min(_CORE_PATCHES, math.ceil(_CORE_PATCHES * 16 / tiling.cell))
    for window in windows_over(grid, core, _MARGIN_PATCHES):
        pixels = image.read(Box(*map(pixels_under, window.outer, grid, image.shape)))
        features = tiled_map(encoder, filled(pixels), tiling)
        size = tuple(span.stop - span.start for span in window.outer)
        if features.shape[1:] != size:
            features = F.interpolate(features[None], size, mode="bilinear")[0]
        yield window.core, features[:, window.within.rows, window.within.cols]
