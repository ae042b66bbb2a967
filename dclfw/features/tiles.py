"""An encoder's map of an image of any size, from overlapping tiles that fade into each other."""

import math
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.data.source import as_float
from dclfw.encoders.base import Encoder

_OVERLAP = 0.25  # of a tile. An image that is longer than a tile by no more than this is not cut.
_BATCH_PIXELS = 2**19
_MOST_VALUES = 2**28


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


@torch.no_grad()
def tiled_map(
    encoder: Encoder, image: Tensor, tiling: Tiling, head: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """Return the map (D, rows, cols), on the CPU, of an image (C, H, W) that is uint8 or from 0 to 1.

    A ``head`` is applied to the maps (N, D, h, w) of the tiles, so that only its outputs have to be kept.
    """
    grid, stride = tiling.grid(*image.shape[1:]), encoder.strides[encoder.level_near(tiling.stride)]
    (tops, height), (lefts, width) = map(_starts, grid, tiling.tile)
    corners, least = list(product(tops, lefts)), max(encoder.strides)  # a network may refuse fewer pixels
    size = max(height * stride, least), max(width * stride, least)
    weight, weights, total = _ramp(height)[:, None] * _ramp(width), torch.zeros(grid), None
    each = max(1, _BATCH_PIXELS // math.prod(size))
    for batch in (corners[first : first + each] for first in range(0, len(corners), each)):
        places = [(slice(top, top + height), slice(left, left + width)) for top, left in batch]
        tiles = torch.stack([_cut(image, grid, place, size, encoder.mean.device) for place in places])
        maps = encoder.feature_map(tiles, stride).float()
        maps = maps if maps.shape[2:] == (height, width) else F.interpolate(maps, (height, width), mode="bilinear")
        maps = (head(maps) if head else maps).cpu()
        total = _zeros(maps.shape[1], grid) if total is None else total
        for (rows, cols), own in zip(places, maps, strict=True):
            total[:, rows, cols] += own * weight
            weights[rows, cols] += weight
    assert total is not None
    if not total.sum().isfinite():
        raise UserError("The encoder's features are not finite: its training diverged. Use an earlier checkpoint.")
    return total.div_(weights)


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
    image: Tensor, grid: tuple[int, int], place: tuple[slice, slice], size: tuple[int, int], device: torch.device
) -> Tensor:
    rows, cols = (
        slice(own.start * pixels // cells, -(-own.stop * pixels // cells))
        for own, pixels, cells in zip(place, image.shape[1:], grid, strict=True)
    )
    tile = as_float(image[None, :, rows, cols].to(device))
    return (tile if tile.shape[2:] == size else F.interpolate(tile, size, mode="bicubic", antialias=True).clamp(0, 1))[
        0
    ]


def _zeros(depth: int, grid: tuple[int, int]) -> Tensor:
    if depth * math.prod(grid) > _MOST_VALUES:
        raise UserError(
            f"A map of {depth} x {grid[0]} x {grid[1]} values is over the limit of 1 GB for one image. Give a smaller "
            "--scale, or cut the image into parts."
        )
    return torch.zeros(depth, *grid)
