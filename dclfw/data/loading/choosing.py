"""Which images, and how much of each, a probe takes when it cannot take all."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from dclfw.base.errors import UnreadableImageError
from dclfw.base.spacing import evenly_spaced
from dclfw.core.geometry import IGNORE
from dclfw.data.source import ImageSource

_MOST_SEARCHED = 20_000  # masks, which are quick to decode when they are blank


def labelled_indices(source: ImageSource, indices: Sequence[int], most: int) -> list[int]:
    """Return at most ``most`` of the indices, evenly spaced. Images with labels replace those whose masks are blank."""
    if len(indices) <= most:
        return list(indices)
    spaced = evenly_spaced(len(indices), most)
    chosen = [place for place in spaced if not _is_blank(source, indices[place])]
    others = np.random.default_rng(0).permutation(np.setdiff1d(np.arange(len(indices)), spaced))
    for place in others[:_MOST_SEARCHED].tolist():
        if len(chosen) == most:
            break
        if not _is_blank(source, indices[place]):
            chosen.append(place)
    return [indices[place] for place in sorted(chosen or spaced)]


def _is_blank(source: ImageSource, index: int) -> bool:
    try:
        return int(source.at_visit(0, 0).labels(index).max()) == IGNORE
    except UnreadableImageError:  # the loader meets it too, and counts it
        return False


def equal_parts(lengths: Sequence[int], total: int) -> list[int]:
    """Return how many items to take of each length: an equal part of ``total``, in which short ones leave the rest."""
    if sum(lengths) <= total:
        return list(lengths)
    available = np.array(lengths)
    level, too_high = 0, int(available.max())
    while too_high - level > 1:
        middle = (level + too_high) // 2
        if available.clip(max=middle).sum() <= total:
            level = middle
        else:
            too_high = middle
    parts = available.clip(max=level)
    longer = np.flatnonzero(available > level)
    parts[longer[list(evenly_spaced(len(longer), total - int(parts.sum())))]] += 1
    return [int(part) for part in parts]


def with_every_class(classes: Sequence[Collection[int]], most: int) -> list[int]:
    """Choose about ``most`` items, given each one's classes: first for the rarest classes, and then evenly spaced.

    Each class gets an equal part of half the room, so that a rare one keeps all of its items.
    """
    if len(classes) <= most:
        return list(range(len(classes)))
    holders = defaultdict(list)
    for place, own in enumerate(classes):
        for index in own:
            holders[index].append(place)
    quota = max(1, most // (2 * max(1, len(holders))))
    chosen: set[int] = set()
    for places in sorted(holders.values(), key=len):
        lacking = max(0, quota - len(chosen.intersection(places)))
        others = [place for place in places if place not in chosen]
        chosen.update(others[place] for place in evenly_spaced(len(others), lacking))
    rest = [place for place, own in enumerate(classes) if own and place not in chosen]
    return sorted(chosen.union(rest[place] for place in evenly_spaced(len(rest), max(0, most - len(chosen)))))


def drawn_indices(count: int, wanted: int, seed: int, draw: int) -> list[int]:
    """Return one of the seeded draws of ``wanted`` among ``count`` labelled images, which all commands share."""
    return sorted(np.random.default_rng((seed, draw)).choice(count, wanted, replace=False).tolist())
