"""The scales at which a head sees images, and the pieces into which large labelled images are cut."""

import math
import statistics
from collections.abc import Iterable, Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.core.geometry import IGNORE
from dclfw.data.source import as_float
from dclfw.features.tiles import Tiling
from dclfw.prediction.examples import classes_in

Size = tuple[int, int]
"""A height and a width."""
Piece = tuple[slice, slice]
"""Some rows and columns of an image's pixels."""

_PROBE_PATCHES = 192
_STRIDE = 16
_LONGEST_SHAPE = 2.5  # what a strip has beyond this ratio of its sides is more of the same, and no larger view
_SHORTEST_TILE_SIDE = 16  # in patches
_LONGEST_TILE_SIDE = 32
_FINEST_CELL = 4.0
_MOST_UNCUT_PATCHES = 2.5 * _PROBE_PATCHES
_JUDGED_SIDE = 1024  # in pixels, which bounds the time that a large image takes
# The shares that may be lost before a finer scale is added. At the probe's scales, CamVid loses 0.03 of its pixels'
# variance and 0.055 of its labels. A mosaic of Dubai's tiles at half their resolution loses 0.09 and 0.08.
_MOST_LOST_LABELS = 0.075
_MOST_LOST_VARIANCE = 0.04
_MOST_LOST_OF_CLASS = 0.4
_LARGEST_PHOTO_CELL = (
    48  # up to 768 x 576 pixels, sharp photographs lose more, and gain little from four times the work
)
_MOST_LOST_OF_PHOTO = 0.08


def typical_size(sizes: Iterable[Size]) -> Size:
    """Return the size of the median image."""
    ordered = sorted(sizes, key=math.prod)
    return ordered[(len(ordered) - 1) // 2]


def probe_cell(size: Size) -> float:
    """Return the side of the patches with which an image of this size has as many as the linear probe gives it."""
    return math.sqrt(min(size) * min(max(size), _LONGEST_SHAPE * min(size)) / _PROBE_PATCHES)


def tilings_for(size: Size, labelled: Iterable[tuple[Tensor, Tensor]] = ()) -> list[Tiling]:
    """Return the scales for labelled images of about this size, from coarse to fine.

    They begin as the linear probe's and one twice as fine, with a third if the images have the pixels. Finer ones
    follow while these would blur what some ``labelled`` images (C, H, W) or their labels (H, W) show, as in a mosaic.
    """
    coarsest = probe_cell(size)
    count = 3 if coarsest / 4 >= _STRIDE else 2
    cells = [coarsest / 2**level for level in range(count)]
    parts = [_judged_part(image, labels, labels != IGNORE) for image, labels in labelled if (labels != IGNORE).any()]
    while parts and cells[-1] / 2 >= _FINEST_CELL and _lose_detail(cells, parts):
        cells = [*cells, cells[-1] / 2][-count:]
    return [Tiling(cell, (_tile_side(size[0] / cell), _tile_side(size[1] / cell)), _STRIDE) for cell in cells]


def pieces_of(size: Size, cell: float) -> list[Piece]:
    """Cut an image into pieces that have about as many patches as the probe's images. A small image stays whole."""
    rows, cols = size[0] / cell, size[1] / cell
    if rows * cols <= _MOST_UNCUT_PATCHES:
        return [(slice(0, size[0]), slice(0, size[1]))]
    side = math.sqrt(_PROBE_PATCHES)
    down = max(1, round(rows / side))
    across = max(1, round(cols / side))
    return [(height, width) for height in _parts(size[0], down) for width in _parts(size[1], across)]


def _parts(length: int, count: int) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(place * length // count for place in range(count + 1))]


def _tile_side(patches: float) -> int:
    return min(max(round(patches), _SHORTEST_TILE_SIDE), _LONGEST_TILE_SIDE)


def _judged_part(image: Tensor, labels: Tensor, matters: Tensor) -> tuple[Tensor, Tensor]:
    """Return copies of an image (C, H, W) and its labels (H, W) around a pixel amid those that matter."""
    row = int(matters.any(dim=1).nonzero().median())
    col = int(matters[row].nonzero().median())
    top = max(0, min(row - _JUDGED_SIDE // 2, labels.shape[0] - _JUDGED_SIDE))
    left = max(0, min(col - _JUDGED_SIDE // 2, labels.shape[1] - _JUDGED_SIDE))
    rows, cols = slice(top, top + _JUDGED_SIDE), slice(left, left + _JUDGED_SIDE)
    return image[:, rows, cols].clone(), labels[rows, cols].clone()


def _lose_detail(cells: Sequence[float], parts: Sequence[tuple[Tensor, Tensor]]) -> bool:
    """Tell whether the finest scale is too coarse for the labels, or the one before it for the pixels."""
    if statistics.median(_lost_labels(labels, cells[-1]) for _, labels in parts) > _MOST_LOST_LABELS:
        return True
    if cells[-2] <= _STRIDE * math.sqrt(2):  # nearer to the images' own resolution than to half of it
        return False
    limit = _MOST_LOST_OF_PHOTO if cells[0] <= _LARGEST_PHOTO_CELL and len(cells) == 2 else _MOST_LOST_VARIANCE
    return statistics.median(lost_variance(image, cells[-2] / _STRIDE) for image, _ in parts) > limit


def loses_a_class(labelled: Iterable[tuple[Tensor, Tensor]], cell: float) -> bool:
    """Tell whether cells of this side would lose most of some class, in images (C, H, W) with labels (H, W)."""
    found, lost = [], []
    for image, whole in labelled:
        for index in classes_in(whole):
            _, labels = _judged_part(image, whole, whole == index)
            found.append(labels[labels == index])
            lost.append(_are_lost(labels, cell)[labels == index])
    if not found:
        return False
    pixels = torch.cat(found)
    return bool((pixels.bincount(torch.cat(lost).double()) > _MOST_LOST_OF_CLASS * pixels.bincount()).any())


def _lost_labels(labels: Tensor, cell: float) -> float:
    """Return the share of the labelled pixels that a head with such patches gets wrong, however good its features."""
    return float(_are_lost(labels, cell)[labels != IGNORE].float().mean())


def _are_lost(labels: Tensor, cell: float) -> Tensor:
    """Tell for each pixel whether another class has more of the cells around it."""
    best = torch.zeros(labels.shape)
    own = torch.zeros(labels.shape)
    for index in classes_in(labels):
        is_of_class = labels == index
        share = _blurred(is_of_class[None].float(), cell, "bilinear")[0]
        best = best.maximum(share)
        own = torch.where(is_of_class, share, own)
    return own < best


def lost_variance(image: Tensor, shrink: float) -> float:
    """Return the share of an image's variance that shrinking takes away."""
    pixels = as_float(image)
    lost = (pixels - _blurred(pixels, shrink, "bicubic")).square().mean()
    return float((lost / pixels.var(dim=(1, 2), correction=0).mean()).nan_to_num(0, posinf=0))


def _blurred(maps: Tensor, shrink: float, mode: str) -> Tensor:
    """Return maps (C, H, W) shrunk, and enlarged again."""
    small = [max(1, round(side / shrink)) for side in maps.shape[1:]]
    return F.interpolate(F.interpolate(maps[None], small, mode=mode, antialias=True), maps.shape[1:], mode=mode)[0]
