"""The tiles of a web map, which are named by their zoom, column and row, as in ``18/131072/87381.png``."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dclfw.base.spacing import evenly_spaced
from dclfw.data.related.likeness import seams
from dclfw.data.related.names import original_of

_DEEPEST_ZOOM = 24  # which also stands for a zoom that the names do not state
_ZOOM = r"(?P<zoom>1?\d|2[0-4])"
_NUMBER = r"0|[1-9]\d{0,7}"
_LARGE = r"[1-9]\d{2,7}"  # without a folder for each number, smaller ones are as likely a date or a count
_PATTERNS = [
    re.compile(rf"(?P<map>{start}){numbers}(?:@\dx)?")
    for start, numbers in (
        (r"(?:.*/)?", rf"{_ZOOM}/(?P<x>{_NUMBER})/(?P<y>{_NUMBER})"),
        (r"(?:.*\D)?", rf"{_ZOOM}[-_/](?P<x>{_LARGE})[-_](?P<y>{_LARGE})"),
        (r"(?:.*\D)?", rf"(?P<x>{_LARGE})[-_](?P<y>{_LARGE})[-_]{_ZOOM}"),
        (r"(?:.*/)?", rf"(?P<zoom>)(?P<x>{_LARGE})/(?P<y>{_LARGE})"),  # the folder of one zoom
    )
]
_MOST_OTHER_NAMES = 0.1  # as a share
_FAR_FROM_THE_ORIGIN = 100  # as the tiles of any place on earth are, but not clips or frames that are counted
_MOST_PAIRS = 64
_TOUCHING = ((1, 0), (0, 1), (1, 1), (1, -1))


class _Tile(NamedTuple):
    map: str
    zoom: int
    x: int
    y: int


def are_tiles(stems: Sequence[str], gray: Tensor) -> bool:
    """Tell whether some images are a map's tiles, given their thumbnails.

    Numbered folders of frames or slices have such names too. So the pixels decide, unless the names leave no doubt.
    """
    tiles = _tiles(stems)
    if tiles and all(tile.zoom < _DEEPEST_ZOOM and min(tile.x, tile.y) >= _FAR_FROM_THE_ORIGIN for tile in tiles):
        return True
    return any(_continue_each_other(tiles, gray, axis) for axis in (0, 1))


def touching_tiles(stems: Sequence[str]) -> Iterator[tuple[str, list[int]]]:
    """Yield the stem and the place of each tile that others touch or contain, with the places of those."""
    tiles = _tiles(stems)
    zooms = {tile.zoom for tile in tiles}
    for (name, zoom, x, y), place in tiles.items():
        near = [_Tile(name, zoom, x + right, y + down) for right, down in _TOUCHING]
        near += [_Tile(name, wider, x >> (zoom - wider), y >> (zoom - wider)) for wider in zooms if wider < zoom]
        if others := [tiles[tile] for tile in near if tile in tiles]:
            yield stems[place], [place, *others]


def places_on_the_map(stems: Sequence[str]) -> np.ndarray | None:
    """Return the column and row (N, 2) of each tile's last corner, or None unless all are tiles, in several columns."""
    tiles = _tiles(stems)
    if len(tiles) < len(stems) or len({tile.x for tile in tiles}) < 2:
        return None
    corners = np.array([np.array([x + 1, y + 1]) << (_DEEPEST_ZOOM - zoom) for _, zoom, x, y in tiles])
    return np.stack([np.unique(axis, return_inverse=True)[1] for axis in corners.T], axis=1)


def _tiles(stems: Sequence[str]) -> dict[_Tile, int]:
    """Return the place of each tile, if nearly all stems name one and the tiles lie within the world."""
    for pattern in _PATTERNS:
        tiles: dict[_Tile, int] = {}
        others = 0
        for place, stem in enumerate(stems):
            if match := pattern.fullmatch(original_of(stem)):
                zoom = int(match["zoom"] or _DEEPEST_ZOOM)
                tiles[_Tile(match["map"], zoom, int(match["x"]), int(match["y"]))] = place
            elif (others := others + 1) > _MOST_OTHER_NAMES * len(stems):
                tiles.clear()
                break
        if tiles and all(max(tile.x, tile.y) < 2**tile.zoom for tile in tiles):
            return tiles
    return {}


def _continue_each_other(tiles: dict[_Tile, int], gray: Tensor, axis: int) -> bool:
    """Tell whether tiles meet without a seam along x (``axis`` 0) or along y, which some maps count upward."""
    following = {tile._replace(x=tile.x + 1 - axis, y=tile.y + axis): place for tile, place in tiles.items()}
    pairs = [(place, tiles[tile]) for tile, place in following.items() if tile in tiles]
    if not pairs:
        return False
    first, second = gray[torch.tensor([pairs[place] for place in evenly_spaced(len(pairs), _MOST_PAIRS)]).T]
    # A horizon runs on from any image into any other, but then it does so in both orders.
    leads = (seams(first, second) - seams(second, first))[:, axis]
    return abs(float(leads.sum())) > math.sqrt(len(leads))  # chance gives a third of that
