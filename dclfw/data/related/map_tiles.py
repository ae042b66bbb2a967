"""The tiles of a web map, which are named by their zoom, column and row, as in ``18/131072/87381.png``."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

_DEEPEST_ZOOM = 24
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
_MOST_OTHER_NAMES = 0.1  # as a share; frames that are counted from 0 have more
_TOUCHING = ((1, 0), (0, 1), (1, 1), (1, -1))


class _Tile(NamedTuple):
    map: str
    zoom: int
    x: int
    y: int


def touching_tiles(stems: Sequence[str]) -> Iterator[tuple[str, list[int]]]:
    """Yield the place of each tile with those of tiles that touch it or contain it, if the stems are a map's."""
    tiles = _tiles(stems)
    zooms = {tile.zoom for tile in tiles}
    for (name, zoom, x, y), place in tiles.items():
        near = [_Tile(name, zoom, x + right, y + down) for right, down in _TOUCHING]
        near += [_Tile(name, wider, x >> (zoom - wider), y >> (zoom - wider)) for wider in zooms if wider < zoom]
        yield stems[place], [place, *(tiles[tile] for tile in near if tile in tiles)]


def places_on_the_map(stems: Sequence[str]) -> np.ndarray | None:
    """Return the column and row (N, 2) of each tile's last corner, or None unless all stems are those of tiles."""
    tiles = _tiles(stems)
    if len(tiles) < len(stems):
        return None
    corners = np.array([np.array([x + 1, y + 1]) << (_DEEPEST_ZOOM - zoom) for _, zoom, x, y in tiles])
    return np.stack([np.unique(axis, return_inverse=True)[1] for axis in corners.T], axis=1)


def _tiles(stems: Sequence[str]) -> dict[_Tile, int]:
    """Return the place of each tile, if nearly all stems name one, and the tiles lie within the world and in rows."""
    for pattern in _PATTERNS:
        tiles: dict[_Tile, int] = {}
        others = 0
        for place, stem in enumerate(stems):
            if match := pattern.fullmatch(stem):
                tiles[_Tile(match["map"], int(match["zoom"] or _DEEPEST_ZOOM), int(match["x"]), int(match["y"]))] = (
                    place
                )
            elif (others := others + 1) > _MOST_OTHER_NAMES * len(stems):
                tiles.clear()
                break
        is_in_the_world = all(max(tile.x, tile.y) < 2**tile.zoom for tile in tiles)
        if is_in_the_world and any(tile._replace(x=tile.x + 1) in tiles for tile in tiles):
            return tiles
    return {}
