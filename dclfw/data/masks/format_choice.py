"""Deciding from a sample of a set's masks what their numbers mean."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from dclfw.base.errors import UnreadableImageError, UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.core.geometry import IGNORE
from dclfw.data.masks.color_map import ColorMap
from dclfw.data.masks.edges import is_black_and_white, levels_if_smoothed
from dclfw.data.masks.format import MaskFormat, MaskKind
from dclfw.data.masks.instances import are_instances
from dclfw.data.masks.stored import WHITE, StoredMask, read_stored

_SAMPLE_SIZE = 24
_SAMPLE_SIZE_IF_TWO_CLASSES = 512


class MaskPaths(Protocol):
    """The paths of a set's masks, or of their parts."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Path: ...


class FormatChoice(NamedTuple):
    """How a set's masks are to be read."""

    format: MaskFormat
    classes: set[int]
    """The classes that the sample has."""
    note: str | None = None
    """What the user should know of the decision."""
    is_white_unseen: bool = False
    """Whether the sample has only 0 and 1, and so does not tell what 255 would mean."""


_INSTANCES = FormatChoice(
    MaskFormat(None, are_instances=True),
    {0, 1},
    "The masks number each object, so all objects are read as the class 1 (--data.mask_kind).",
)


def choose_format(
    paths: MaskPaths, ignore_index: int | None, colors: ColorMap | None, named_classes: int, kind: MaskKind | None
) -> FormatChoice:
    """Decide how to read a set's masks.

    Args:
        paths: The masks of all splits.
        ignore_index: The class that the user wants ignored. 255 is not ignored where it is plainly a class.
        colors: The class of each color, if the masks are read by their colors.
        named_classes: How many classes the set's files name.
        kind: What the user has said that the masks hold.
    """
    if colors is not None:
        return FormatChoice(MaskFormat(ignore_index, colors), set(colors.names))
    sample = list(_readable(paths, _SAMPLE_SIZE))
    if kind == "instances":
        return _INSTANCES
    if kind == "per_class" or (kind is None and any(mask.has_channel_per_class for mask in sample)):
        return _by_channel(sample, ignore_index, named_classes)
    by_gray = any(mask.is_gray_gif for mask in sample) or _palettes_differ(sample)
    as_asked = MaskFormat(ignore_index, by_gray=by_gray)
    ignoring_nothing = MaskFormat(None, by_gray=by_gray)

    if named_classes <= 2 and _are_two_classes(_with_more_masks(sample, paths), as_asked):
        if ignore_index != WHITE:
            return FormatChoice(as_asked._replace(two_classes=True), {0, WHITE})
        note = "The masks are black and white, so 0 and 255 are two classes, and 255 is not ignored."
        return FormatChoice(ignoring_nothing._replace(two_classes=True), {0, WHITE}, note)

    grays = [ignoring_nothing.classes(mask) for mask in sample]
    if levels := levels_if_smoothed(grays):
        note = f"The masks' edges are smoothed, so the pixels between their {len(levels)} gray levels are ignored."
        return FormatChoice(as_asked._replace(levels=levels), set(levels) - {ignore_index}, note)
    are_sparse = all(2 * np.count_nonzero(gray == ignore_index) > gray.size for gray in grays)  # as scribbles are
    if kind is None and named_classes <= 2 and not are_sparse:
        counted = [gray if gray.max() > WHITE else np.where(gray == ignore_index, 0, gray) for gray in grays]
        if are_instances(sample, counted):
            return _INSTANCES

    numbers_by_mask = [_numbers_in(gray) for gray in grays]
    classes = {number for numbers in numbers_by_mask for number in numbers if number != ignore_index}
    if ignore_index != WHITE:
        return FormatChoice(as_asked, classes)
    if named_classes > WHITE + 1 or sum(number > WHITE for number in classes) > 1:
        return FormatChoice(ignoring_nothing, classes, "The classes go past 255, so 255 is not ignored.")
    if named_classes > 2:
        return FormatChoice(as_asked, classes)
    if all(numbers <= {0, 1} for numbers in numbers_by_mask):
        return FormatChoice(as_asked, classes, is_white_unseen=True)
    _refuse_two_conventions(_with_more_masks(sample, paths), as_asked)
    return FormatChoice(as_asked, classes)


def _by_channel(sample: Sequence[StoredMask], ignore_index: int | None, named_classes: int) -> FormatChoice:
    """Return the choice for masks with a channel per class. The first is the class 0 if no pixel is in none."""
    counts = {np.atleast_3d(mask.numbers).shape[-1]: mask.path for mask in sample}
    if len(counts) > 1:
        first, second, *_ = counts.values()
        raise UserError(f"{first} and {second} have different numbers of channels. Give each one for every class.")
    count = next(iter(counts), 1)
    has_background = all(np.atleast_3d(mask.numbers).any(axis=-1).all() for mask in sample)
    first_channel = 0 if has_background and named_classes != count + 1 else 1
    note = f"Each of the masks' {count} channels is a class, from {first_channel}."
    mask_format = MaskFormat(ignore_index, first_channel=first_channel)
    return FormatChoice(mask_format, set(range(first_channel + count)), note)


def check_unseen_white(mask: StoredMask, paths: MaskPaths, mask_format: MaskFormat) -> bool:
    """Refuse a mask of 0 and 255 among those of 0 and 1. Tell whether it has proved 255 to be unlabelled instead."""
    if not _is_white_on_black(mask, mask_format):
        return False
    _refuse_two_conventions(_with_more_masks([mask, *_readable(paths, _SAMPLE_SIZE)], paths), mask_format)
    return True


def _refuse_two_conventions(masks: Iterable[StoredMask], mask_format: MaskFormat) -> None:
    """Refuse masks of 0 and 255 beside masks of 0 and 1, unless any other mask shows that 255 is no class."""
    with_one = with_white = None
    for mask in masks:
        gray = mask_format.gray(mask)
        if gray.max() == 1:
            with_one = mask.path
        elif _is_white_on_black(mask, mask_format):
            with_white = mask.path
        elif not is_black_and_white(gray, mask.is_lossy):
            return
    if with_one and with_white:
        raise UserError(
            f"{with_one} has 0 and 1, but {with_white} has 0 and 255, which may mean 1 or unlabelled. Save them alike, "
            "or give --data.color_map FILE with the lines '0 0 0 background', '1 1 1 object' and '255 255 255 object'. "
            "If 255 is unlabelled, call it 'void' there, and add --data.ignore_index 2."
        )


def _is_white_on_black(mask: StoredMask, mask_format: MaskFormat) -> bool:
    gray = mask_format.gray(mask)
    return bool(gray.max() > WHITE // 2 and (gray == 0).any() and is_black_and_white(gray, mask.is_lossy))


def is_in_color(paths: MaskPaths) -> bool:
    """Tell whether the masks at ``paths`` need a table of colors."""
    sample = list(_readable(paths, _SAMPLE_SIZE))
    mask_format = MaskFormat(by_gray=_palettes_differ(sample))
    return any(mask_format.has_colors(mask) for mask in sample)


def _readable(paths: MaskPaths, most: int) -> Iterator[StoredMask]:
    """Yield up to ``most`` evenly spaced masks."""
    for index in evenly_spaced(len(paths), most):
        with suppress(UnreadableImageError):  # the loader skips the file, and says so
            yield read_stored(paths[index])


def _with_more_masks(sample: Sequence[StoredMask], paths: MaskPaths) -> Iterable[StoredMask]:
    """Return the sample and then more masks, which are read only when they are asked for."""
    if len(paths) <= _SAMPLE_SIZE:
        return sample
    return chain(sample, _readable(paths, _SAMPLE_SIZE_IF_TWO_CLASSES))


def _are_two_classes(masks: Iterable[StoredMask], mask_format: MaskFormat) -> bool:
    """Tell whether all masks are black and white. It takes many, since a rare third class would make 255 the void."""
    has_white = False
    for mask in masks:
        gray = mask_format.gray(mask)
        if not is_black_and_white(gray, mask.is_lossy):
            return False
        if gray.max() > WHITE // 2:
            has_white = True
    return has_white


def _numbers_in(classes: np.ndarray) -> frozenset[int]:
    """Return the classes that a mask has. For speed, only pixels that differ from the one before are collected."""
    pixels = classes.ravel()
    changes = pixels[np.diff(pixels, prepend=IGNORE) != 0]
    return frozenset(changes.tolist()) - {IGNORE}


def _palettes_differ(sample: Sequence[StoredMask]) -> bool:
    """Tell whether each file has numbered its own colors, as programs do that shrink a palette."""
    palettes = [mask.used_colors() for mask in sample]
    entries = {entry for palette in palettes for entry in palette.items()}
    a_number_has_two_colors = len({number for number, _ in entries}) < len(entries)
    a_color_has_two_numbers = len({color for _, color in entries}) < len(entries)
    numbers_have_no_gaps = all(max(palette, default=-1) < len(palette) for palette in palettes)
    return a_number_has_two_colors and (numbers_have_no_gaps or a_color_has_two_numbers)
