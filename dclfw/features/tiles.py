"""An encoder's map of an image of any size, from overlapping tiles that fade into each other."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.data.source import as_float
from dclfw.encoders.base import Encoder
from dclfw.features.extraction import FeatureExtractor, check_finite

_OVERLAP = 0.25  # of a tile. An image that is longer than a tile by no more than this is not cut.
_BATCH_PIXELS = 2**19

MOST_VALUES = 2**28
"""One image's map may have so many numbers, which take 1 GB."""

Place = tuple[slice, slice]
"""The rows and columns of patches that a tile covers."""


class Tiling(NamedTuple):
    """How images go through an encoder."""

    cell: float
    """The side of the square of an image's own pixels that becomes one patch."""
    tile: tuple[int, int] = (32, 32)
    """A tile's height and width, in patches."""
    stride: int = 16
    """The encoder's map whose stride is nearest to this is read."""

    def grid(self, height: int, width: int) -> tuple[int, int]:
        """Return the rows and columns of patches, which divide the image evenly."""
        return max(1, round(height / self.cell)), max(1, round(width / self.cell))

    def enlarging(self, scale: float) -> "Tiling":
        """Return the tiling that shows the encoder an image ``scale`` times as large."""
        return self._replace(cell=self.cell / scale)


def tiled_map(
    encoder: Encoder, image: Tensor, tiling: Tiling, head: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """Return the map (D, rows, cols), on the CPU, of an image (C, H, W) that is uint8 or from 0 to 1.

    A ``head`` is applied to the maps (N, D, h, w) of the tiles, so that only its outputs have to be kept.
    """
    stride = encoder.strides[encoder.level_near(tiling.stride)]
    extractor = FeatureExtractor(partial(encoder.feature_map, stride=stride), encoder.mean.device)
    grid = tiling.grid(*image.shape[1:])
    return blended_tiles(extractor, image, grid, tiling.tile, stride, max(encoder.strides), head)


@torch.no_grad()
def blended_tiles(
    extractor: FeatureExtractor,
    image: Tensor,
    grid: tuple[int, int],
    tile: tuple[int, int],
    stride: int,
    least_pixels: int,
    head: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """Return any network's map (D, rows, cols) of an image, on the CPU.

    Args:
        extractor: The network.
        image: (C, H, W), uint8 or from 0 to 1.
        grid: The map's rows and columns.
        tile: A tile's rows and columns.
        stride: The pixels that the network is given along the side of each of those cells.
        least_pixels: The shortest side that it takes.
        head: It is applied to the tiles' maps.
    """
    places, (height, width) = _places(grid, tile)
    pixels = max(height * stride, least_pixels), max(width * stride, least_pixels)
    batch_size = max(1, _BATCH_PIXELS // math.prod(pixels))

    fade = _ramp(height)[:, None] * _ramp(width)
    total_fade = torch.zeros(grid)
    total = None
    for first in range(0, len(places), batch_size):
        batch = places[first : first + batch_size]
        tiles = torch.stack([_cut(image, grid, place, pixels, extractor.device) for place in batch])
        maps = extractor.features_of(tiles).float()
        if maps.shape[2:] != (height, width):
            maps = F.interpolate(maps, (height, width), mode="bilinear")
        if head is not None:
            maps = head(maps)
        if total is None:
            total = _empty_map(maps.shape[1], grid)
        for (rows, cols), tile_map in zip(batch, maps.cpu(), strict=True):
            total[:, rows, cols] += tile_map * fade
            total_fade[rows, cols] += fade
    assert total is not None
    check_finite(total.sum())
    return total.div_(total_fade)


def _places(grid: tuple[int, int], tile: tuple[int, int]) -> tuple[list[Place], tuple[int, int]]:
    """Return where the tiles lie on a grid of patches, and the height and width that all of them have."""
    tops, height = _starts(grid[0], tile[0])
    lefts, width = _starts(grid[1], tile[1])
    places = [(slice(top, top + height), slice(left, left + width)) for top in tops for left in lefts]
    return places, (height, width)


def _starts(length: int, tile: int) -> tuple[list[int], int]:
    """Return where the tiles along one axis begin, and their length."""
    if length <= tile * (1 + _OVERLAP):
        return [0], length
    gaps = math.ceil((length - tile) / (tile * (1 - _OVERLAP)))
    return [round(place * (length - tile) / gaps) for place in range(gaps + 1)], tile


def _ramp(length: int) -> Tensor:
    """Return weights that fall smoothly to nearly 0 at both ends, where a patch lacks its surroundings."""
    from_end = length / 2 - (torch.arange(length) + 0.5 - length / 2).abs()
    return (from_end / (_OVERLAP * length)).clamp(max=1).mul(math.pi / 2).sin().square()


def _cut(
    image: Tensor, grid: tuple[int, int], place: Place, size: tuple[int, int], device: torch.device | str
) -> Tensor:
    """Return the part of an image that one tile covers, from 0 to 1 and resized to ``size``."""
    rows = pixels_under(place[0], grid[0], image.shape[1])
    cols = pixels_under(place[1], grid[1], image.shape[2])
    tile = as_float(image[None, :, rows, cols].to(device))
    if tile.shape[2:] != size:
        tile = F.interpolate(tile, size, mode="bicubic", antialias=True).clamp(0, 1)
    return tile[0]


def pixels_under(patches: slice, all_patches: int, all_pixels: int) -> slice:
    """Return the pixels that some patches touch, along one axis."""
    start = patches.start * all_pixels // all_patches
    stop = math.ceil(patches.stop * all_pixels / all_patches)
    return slice(start, stop)


def _empty_map(depth: int, grid: tuple[int, int]) -> Tensor:
    if depth * math.prod(grid) > MOST_VALUES:
        raise UserError(
            f"A map of {depth} x {grid[0]} x {grid[1]} values is over the limit of 1 GB for one image. Cut the image "
            "into parts, or give a smaller --scale where the command has one."
        )
    return torch.zeros(depth, *grid)
