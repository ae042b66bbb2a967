"""What the names of images tell of their origin.

Some names are sure signs, such as ``clip7_000123`` or ``paris_r2_c5``. Others are only numbered: ``bear/0001`` may be a
frame of a clip or a photograph of a class. Those form a ``Series``, which is left to the pixels to judge.
"""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from dclfw.data.files.source import FileSource
from dclfw.data.source import ImageSource

AXES = 2
"""How many of a name's last numbers may count its frames or tiles: one for time, or two for rows and columns."""

_SMALLEST_STRIDE = 16  # numbers that go up in such steps are offsets in pixels, and not counts
_FEWEST_TILES = 3

_PART = re.compile(r"(.*)\.\w+/(?:r\d+of\d+_c\d+of\d+|(?:image|page|[a-z])\d{4,})[^/]*")  # see files.parts
_START = r"(?<![a-z])"
_EXPORTED = re.compile(r"(.*?)(?:_(?:jpe?g|png|bmp|tiff?|webp))?\.rf\.[0-9a-z]+")
_AXIS = r"(row|col|column|top|left|[rcxy])[-_=]?\d+"
_VARIANT = r"(?:aug(?:mented)?|rot(?:ated?)?|[hv]?flip(?:ped)?|mirror(?:ed)?|warp(?:ed)?|elastic)(?![a-z])"
_SURE_PATTERNS = (
    # A video that dclfw has cut into frames.
    re.compile(r"(.*clip-[0-9a-f]{16})/"),
    # A numbered whole with numbered parts: clip7_000123, scene_3/12, tile_04_part_007.
    re.compile(
        rf"(.*?{_START}(?:clip|video|vid|seq|sequence|scene|tile|mosaic|slide|patient|volume)[-_ ]?\d+)\D.*\d",
    ),
    # A row and a column: paris_r2_c5, t1_x0256_y0192.
    re.compile(rf"(.*?){_START}{_AXIS}[-_., ]*(?!\2[-_=]?\d){_AXIS}"),
    # A frame of anything: beach/frame_0012, beach_mp4-12.
    re.compile(rf"(.*?){_START}(?:frame[-_ ]?|(?:mp4|mov|avi|mkv)[-_/])\d[^/]*$"),
    # A part or a variant of something numbered. Without that number, as in tumor_patch_12, it could be a class.
    re.compile(rf"((?:.*/)?[^/]*?\d)[-_ ]+(?:(?:tile|patch|crop|chip|part|slice)[-_ ]?\d|{_VARIANT})[^/]*$"),
)
# A variant of an image of any name, which counts only if that image is in the set: cat_rot10, aug_3_cat.
_VARIANT_PATTERNS = (
    re.compile(rf"(.*/)?([^/]+?)[-_ ]+{_VARIANT}[^/]*$"),
    re.compile(rf"(.*/)?{_VARIANT}(?:[-_ ]?\d+)?[-_ ]+([^/]+)$"),
)
# These match a name backward, which takes a fraction of the time.
_ENDS_IN_OFFSETS = (
    re.compile(r"[^\d/]*(\d+[-_]+\d+[-_]+\d+[-_]+\d+)"),
    re.compile(r"[^\d/]*(\d+[-_,x]+\d+)"),
)
_NUMBER = re.compile(r"(\d{1,18})")  # which fits into 64 bits


class Series(NamedTuple):
    """Images whose names differ in one number alone."""

    key: str
    """The name without that number."""
    members: list[int]
    """The images' places in the list of names, in the order of that number."""


def names_of(source: ImageSource) -> np.ndarray:
    """Return each image's name, as bytes. An image without a file is named by its index."""
    return source.names() if isinstance(source, FileSource) else np.arange(len(source)).astype("S")


def stems_of(names: np.ndarray) -> list[str]:
    """Return paths in lowercase and without their extensions."""
    return [os.path.splitext(os.fsdecode(name))[0].lower() for name in names.tolist()]  # noqa: PTH122


def numbers_in(stem: str) -> list[int]:
    """Return the numbers in a file's own name."""
    return [int(number) for number in _NUMBER.findall(original_of(stem).rpartition("/")[2])]


def natural_key(stem: str) -> list[str | int]:
    """Return a key that sorts frame9 before frame10."""
    return [int(part) if place % 2 else part for place, part in enumerate(_NUMBER.split(original_of(stem)))]


def sure_families(stems: Sequence[str]) -> dict[str, list[int]]:
    """Return the places of the images whose names show a common origin, by the name of that origin."""
    families = defaultdict(list)
    matches = [_PART.fullmatch(stem) for stem in stems]
    for place, match in enumerate(matches):
        if match:
            families[match[0].rpartition("/")[0]].append(place)
    stems = [match[1] if match else stem for stem, match in zip(stems, matches, strict=True)]
    originals = [original_of(stem) for stem in stems]
    for place, (stem, original) in enumerate(zip(stems, originals, strict=True)):
        if original != stem:
            families[original].append(place)
        for pattern in _SURE_PATTERNS:
            if match := pattern.match(original):
                families[match[1]].append(place)
                break
    for scene, places in _scenes_by_offsets(originals):
        families[scene] += places
    known = set(originals)
    for place, original in enumerate(originals):
        if name := _varied_image(original, known):
            families[name].append(place)
    for place, original in enumerate(originals):
        if original in families:  # the very image that the others are parts or variants of
            families[original].append(place)
    distinct = {key: sorted(set(places)) for key, places in families.items()}
    return {key: places for key, places in distinct.items() if len(places) > 1}


def series_of(stems: Sequence[str], axis: int) -> list[Series]:
    """Return the series of two images or more in which the last number (``axis`` 0) or the one before it (1) counts."""
    numbered = defaultdict(list)
    position = -2 - 2 * axis
    for place, stem in enumerate(stems):
        folder, _, name = original_of(stem).rpartition("/")
        parts = _NUMBER.split(name)
        if len(parts) > -position:
            number = int(parts[position])
            parts[position] = "#"
            numbered[f"{folder}/{''.join(parts)}"].append((number, place))
    return [Series(key, [place for _, place in sorted(found)]) for key, found in numbered.items() if len(found) > 1]


def original_of(stem: str) -> str:
    """Return the name that an image had before Roboflow exported it."""
    match = _EXPORTED.fullmatch(stem) if ".rf." in stem else None
    return match[1] if match else stem


def _varied_image(stem: str, known: set[str]) -> str | None:
    """Return the one of the ``known`` stems that a stem names a variant of, if any."""
    if not re.search(_VARIANT, stem):
        return None
    matches = (pattern.match(stem) for pattern in _VARIANT_PATTERNS)
    names = ((match[1] or "") + match[2] for match in matches if match)
    return next((name for name in names if name in known), None)


def _scenes_by_offsets(stems: Sequence[str]) -> Iterator[tuple[str, list[int]]]:
    """Yield the scenes whose tiles' names end in a corner or a box in pixels, such as paris_0512_1024."""
    for pattern in _ENDS_IN_OFFSETS:
        tiles = defaultdict(list)
        for place, stem in enumerate(stems):
            if match := pattern.match(stem[::-1]):
                tiles[stem[: -match.end()]].append(place)
        for scene, places in tiles.items():
            rows = (tuple(map(int, re.findall(r"\d+", stems[place][len(scene) :]))) for place in places)
            firsts = list(islice(rows, _FEWEST_TILES))
            if len(firsts) < _FEWEST_TILES or 0 < abs(firsts[1][-1] - firsts[0][-1]) < _SMALLEST_STRIDE:
                continue
            if _are_offsets(list(zip(*firsts, *rows, strict=True))):
                yield scene, places


def _are_offsets(columns: Sequence[Sequence[int]]) -> bool:
    """Tell whether the last numbers of some names are all multiples of a stride, or else fill a grid from 0."""
    values = [sorted(set(column)) for column in columns]
    if sum(len(column) > 1 for column in values) < AXES and min(column[0] for column in values) > 0:
        return False  # such as a size that all names state
    if math.gcd(*(value for column in values for value in column)) >= _SMALLEST_STRIDE:
        return True
    # The last tile of a row is often moved back to the scene's edge.
    from_zero = [column for column in values if column[0] == 0 and len(column) > 1]
    is_spaced = all(len(column) == 1 or column[1] - column[0] >= _SMALLEST_STRIDE for column in values)
    return is_spaced and len(from_zero) >= AXES and all(len(column) < len(columns[0]) for column in values)
