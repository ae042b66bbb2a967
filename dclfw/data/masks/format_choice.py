"""Deciding from a sample of a set's masks what their numbers mean."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np

from dclfw.base.errors import UnreadableImageError
from dclfw.base.spacing import evenly_spaced
from dclfw.core.geometry import IGNORE
from dclfw.data.files.source import Paths
from dclfw.data.masks.color_map import ColorMap
from dclfw.data.masks.reading import WHITE, MaskFormat, StoredMask, is_black_and_white, is_gray_gif, read_stored

_SAMPLE, _SAMPLE_IF_TWO_CLASSES = 24, 512


class Judged(NamedTuple):
    format: MaskFormat
    classes: set[int]
    """Those that the sample has."""
    note: str | None
    """What the user should know of the decision."""


def judge(paths: Paths, ignore_index: int | None, colors: ColorMap | None, listed: int = 0) -> Judged:
    """Decide how to read the masks at ``paths``, for which ``listed`` class names are known."""
    if colors is not None:
        return Judged(MaskFormat(ignore_index, colors), set(colors.names), None)
    sample = list(_readable(paths, _SAMPLE))
    by_gray = any(map(is_gray_gif, sample)) or _palettes_differ(sample)
    plain = MaskFormat(ignore_index, by_gray=by_gray)
    if listed <= 2 and _are_two_classes(sample, plain, paths):
        note = "The masks are black and white, so 0 and 255 are two classes, and 255 is not ignored."
        own = plain._replace(ignore_index=None if ignore_index == WHITE else ignore_index, two_classes=True)
        return Judged(own, {0, WHITE}, note if ignore_index == WHITE else None)
    each = [_numbers_in(plain._replace(ignore_index=None).classes(mask)) for mask in sample]
    found = set().union(*each) - {ignore_index}
    if ignore_index == WHITE and (listed > WHITE + 1 or sum(number > WHITE for number in found) > 1):
        return Judged(plain._replace(ignore_index=None), found, "The classes go past 255, so 255 is not ignored.")
    tops = {own - {0} for own in each} - {frozenset()}
    is_mixed = ignore_index == WHITE and tops == {frozenset([1]), frozenset([WHITE])}
    note = "Some masks have 0 and 1, and others 0 and 255, which is ignored. If it means 1, save them alike."
    return Judged(plain, found, note if is_mixed else None)


def is_in_color(paths: Paths) -> bool:
    """Tell whether the masks at ``paths`` need a table of colors."""
    sample = list(_readable(paths, _SAMPLE))
    return any(map(MaskFormat(by_gray=_palettes_differ(sample)).has_colors, sample))


def _numbers_in(classes: np.ndarray) -> frozenset[int]:
    changes = classes.ravel()[np.diff(classes.ravel(), prepend=IGNORE) != 0]  # far fewer than there are pixels
    return frozenset(changes.tolist()) - {IGNORE}


def _readable(paths: Paths, most: int) -> Iterator[StoredMask]:
    for index in evenly_spaced(len(paths), most):
        with suppress(UnreadableImageError):  # the loader skips it, and says so
            yield read_stored(paths[index])


def _are_two_classes(sample: Sequence[StoredMask], plain: MaskFormat, paths: Paths) -> bool:
    """Look at more masks only while all are black and white, since a rare third class would make 255 the void."""
    has_white = False
    for mask in chain(sample, _readable(paths, _SAMPLE_IF_TWO_CLASSES * (len(paths) > _SAMPLE))):
        gray = plain.gray(mask)
        if not is_black_and_white(gray, mask.is_lossy):
            return False
        has_white |= bool(gray.max() > WHITE // 2)
    return has_white


def _palettes_differ(sample: Sequence[StoredMask]) -> bool:
    """Tell whether each file has numbered its own colors, as programs do that shrink a palette."""
    used = [mask.used_colors() for mask in sample]
    entries = {entry for own in used for entry in own.items()}
    numbers, colors = ({entry[side] for entry in entries} for side in (0, 1))
    has_no_gaps = all(max(own, default=-1) < len(own) for own in used)
    return len(numbers) < len(entries) and (has_no_gaps or len(colors) < len(entries))
