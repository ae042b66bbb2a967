"""Holding images out so that none has a relative among those that are trained on."""

from typing import NamedTuple

import numpy as np

from dclfw.data.layouts.hold_out import FEWEST_HELD_OUT, lots_of
from dclfw.data.related.groups import relations_of
from dclfw.data.related.stretch import stretch_of
from dclfw.data.source import ImageSource

_LARGEST_WHOLE = 0.35  # of the set, so that one of three clips can be held out, but not one of two
_FEWEST_GROUPS = 16  # that are held out where a tenth has as many, however few images are measured on
_SLACK = 1.5  # whole groups may come to this many times as many images as are wanted, or as few
_CHOICE = 3  # beside a large group, many small ones must hold this many times as many images as are wanted
_FEW_GROUPS = 3


class Division(NamedTuple):
    """The indices of a source's images. Those in neither part are a gap between the two."""

    kept: np.ndarray
    held_out: np.ndarray


def divide_by_group(source: ImageSource, eligible: np.ndarray, most: int, seed: int, share: float) -> Division | None:
    """Hold out whole groups of related images, or else a stretch of each large one. Without any, return None.

    Args:
        source: The images.
        eligible: The indices of those that may be held out, which are two or more.
        most: How many are enough to measure on. Whole groups may come to more.
        seed: Fixes the lots.
        share: The share of the eligible images that is wanted.
    """
    groups, names, _ = relations_of(source)
    counts = np.bincount(groups[eligible], minlength=len(names))
    sizes = np.bincount(groups)
    if sizes[counts > 0].max() == 1:
        return None
    is_eligible = np.zeros(len(source), bool)
    is_eligible[eligible] = True
    lots = lots_of(names, seed)
    wanted = share * len(eligible)
    is_large = (counts > max(1, _LARGEST_WHOLE * len(eligible))) | (sizes > max(1, _LARGEST_WHOLE * len(source)))
    is_large &= counts > 0
    small = np.where(is_large, 0, counts)
    is_held = np.zeros(len(source), bool)
    is_unused = np.zeros(len(source), bool)

    # A few stray images beside one long clip do not stand for the set, but a second, short clip does.
    is_enough = small.sum() >= (wanted / _SLACK if np.count_nonzero(small) <= _FEW_GROUPS else _CHOICE * wanted)
    if not is_enough or small.sum() < FEWEST_HELD_OUT:
        for group in np.flatnonzero(is_large & (counts > 1)):
            members = np.flatnonzero(groups == group)
            count = round(min(most, max(FEWEST_HELD_OUT, wanted)) * counts[group] / len(eligible))
            stretch = stretch_of(source, members, is_eligible[members], min(max(1, count), counts[group] - 1))
            if stretch.is_apart or counts[group] == len(eligible):
                is_held[stretch.held_out] = True
                is_unused[stretch.gap] = True

    if is_held.any():
        whole = _drawn(small, lots, max(1, most - int(is_held.sum())), share, fewest=0)
    else:
        if small.sum() < FEWEST_HELD_OUT:  # the large groups cannot be parted
            small = np.where(np.arange(len(counts)) == counts.argmax(), 0, counts)
        fewest = max(FEWEST_HELD_OUT, wanted / _SLACK)
        whole = _drawn(small, lots, most, share, min(fewest, len(eligible) - 1), wanted)
    is_unused |= np.isin(groups, whole)
    is_held |= np.isin(groups, whole) & is_eligible
    return Division(np.flatnonzero(~is_held & ~is_unused), np.flatnonzero(is_held))


def _drawn(
    counts: np.ndarray, lots: np.ndarray, most: int, share: float, fewest: float, wanted: float | None = None
) -> list[int]:
    """Return the groups whose lots are below ``share``, with more or fewer where chance is far off what is wanted.

    Args:
        counts: How many images each group can give.
        lots: Each group's lot.
        most: How many images are enough. A large group counts as a few, so that it is not the only one.
        share: The chance of each group.
        fewest: How many images it takes, whatever the lots.
        wanted: How many images are wanted. By default, the ``share`` of these groups' images.
    """
    limit = _SLACK * (share * counts.sum() if wanted is None else wanted)
    ascending = np.sort(counts)
    enough = int(np.searchsorted(np.cumsum(ascending), max(fewest, limit)))
    # Groups above the limit are drawn only where the smaller ones are too few.
    largest = max(limit, _SLACK * int(ascending[min(enough, len(counts) - 1)]))
    candidates = np.flatnonzero((counts > 0) & (counts <= largest))
    drawn = []
    total = weight = 0
    for group in candidates[np.argsort(lots[candidates], kind="stable")]:
        if weight >= most or (total >= fewest and lots[group] >= share):
            break
        if total >= min(fewest, FEWEST_HELD_OUT) and total + counts[group] > max(limit, FEWEST_HELD_OUT):
            continue
        drawn.append(int(group))
        total += counts[group]
        weight += min(counts[group], max(1, most // _FEWEST_GROUPS))
    return drawn
