"""Cutting a stretch off one clip, or a block off one scene, with a gap between it and the rest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from dclfw.data.related.budget import MOST_COMPARED, cached, most_decoded
from dclfw.data.related.copies import near_copies
from dclfw.data.related.likeness import LEAST_OVERLAP, LEAST_SEAM, OVERLAP_REACH, distance, overlap, seams
from dclfw.data.related.map_tiles import places_on_the_map
from dclfw.data.related.names import names_of, natural_key, numbers_in, stems_of
from dclfw.data.related.thumbnails import Thumbnails, thumbnails_of
from dclfw.data.source import ImageSource
from dclfw.storage.cache import CACHE_VERSION, Arrays, Cache, digest

_MOST_DECODED = 1024  # the stretch, and the images nearest to it
_WIDEST_GAP = 0.25  # of the group, unless the nearest images alone are more
_NEAR_COLORS = 1 / 3  # of the usual distance to the stretch
_FEWEST_FOR_A_GAP = 8  # fewer copies of one picture are all needed, and no gap would part them
_SPARSEST_GRID = 4  # cells for each tile


class Stretch(NamedTuple):
    """Images of one group, by their indices in the source."""

    held_out: np.ndarray
    gap: np.ndarray
    """The images that are too near to those held out, or too like them, to be trained on."""
    is_apart: bool
    """Whether no copy of a held-out image is left. A still camera's frames cannot be parted."""


def stretch_of(source: ImageSource, members: np.ndarray, is_eligible: np.ndarray, count: int) -> Stretch:
    """Return the last images of a clip, or those in a scene's last corner. So further frames move none into them.

    Args:
        source: The images.
        members: The indices of the group's images.
        is_eligible: Tells for each member whether it may be held out. At least one that may is left out of the gap.
        count: How many to hold out, which is fewer than may be.
    """
    names = names_of(source)[members]
    if len(names) > MOST_COMPARED:  # so many names take seconds to read
        entry = f"{digest([f'{CACHE_VERSION} places', names.tobytes()])}.npy"
        places = Cache("related").fetch(entry, lambda: _places(stems_of(names)))
    else:
        places = _places(stems_of(names))
    from_the_end = 1 - (places + 1) / (places.max(axis=0) + 1)
    order = np.lexsort((from_the_end.sum(axis=1), from_the_end.max(axis=1)))
    held = order[is_eligible[order]][:count]
    outside = np.maximum(places[held].min(axis=0) - places, places - places[held].max(axis=0))
    steps = outside.max(axis=1).clip(min=0)
    steps[held] = -1
    seen = np.argsort(steps, kind="stable")[: min(_MOST_DECODED, max(2 * count, most_decoded(source, members)))]

    def compute() -> Arrays:
        return _likeness(thumbnails_of(source, members[seen]), places[seen], min(count, len(seen) - 1))

    found = cached([(source, members[seen])], [f"stretch {count}", places[seen].tobytes()], compute)
    is_copy = np.isin(np.arange(len(members)), seen[found["copies"]]) & (steps >= 0)

    def is_bearable(gap: np.ndarray, share: float) -> bool:
        return gap.sum() <= share * len(members) and (is_eligible & ~gap & (steps >= 0)).any()

    widths = {0, 1, *steps[seen[found["alike"]]].tolist()}
    gap = np.zeros(len(members), bool)
    for width in sorted(widths):
        wider = (steps >= 0) & (steps <= width)
        if not is_bearable(wider, _WIDEST_GAP if width > 1 else 1 / 2):
            break
        gap = wider
    is_apart = bool(is_bearable(gap | is_copy, 1 / 2))
    if is_apart:
        gap |= is_copy
    elif len(members) < _FEWEST_FOR_A_GAP:
        gap[:] = False
    return Stretch(np.sort(members[held]), members[gap], is_apart)


def _places(stems: Sequence[str]) -> np.ndarray:
    """Return each image's row and column (N, 2) if the names form a grid, or else its place in their order (N, 1)."""
    if (on_the_map := places_on_the_map(stems)) is not None:
        return on_the_map
    numbers = [numbers_in(stem) for stem in stems]
    if len(set(map(len, numbers))) == 1:
        ranks = [np.unique(column, return_inverse=True)[1] for column in np.array(numbers).T]
        axes = [rank for rank in ranks if 0 < rank.max() < len(stems) - 1]
        for other in reversed(axes[:-1]):
            grid = np.stack([other, axes[-1]], axis=1)
            cells = np.prod(grid.max(axis=0) + 1)
            if not np.array_equal(other, axes[-1]) and len(stems) <= cells <= _SPARSEST_GRID * len(stems):
                return grid
    order = sorted(range(len(stems)), key=lambda place: natural_key(stems[place]))
    return np.argsort(order)[:, None]


def _likeness(thumbnails: Thumbnails, places: np.ndarray, count: int) -> Arrays:
    """Return which images are "copies" of any of the first ``count``, and which are "alike" the nearest of those."""
    nearest = torch.from_numpy(np.square(places[count:, None] - places[:count]).sum(axis=2).argmin(axis=1))
    rest, held = thumbnails.gray[count:], thumbnails.gray[nearest]
    distances = distance(thumbnails.colors[count:], thumbnails.colors[nearest])
    is_alike = (distances < _NEAR_COLORS * distances.median()) | (overlap(rest, held, OVERLAP_REACH) > LEAST_OVERLAP)
    if places.shape[1] == 1:  # where tiles are numbered through, only a seam tells how long a row is
        is_alike |= (seams(rest, held) - seams(held, rest).clamp(min=0)).amax(dim=1) > LEAST_SEAM
    return {"copies": near_copies(thumbnails, count)[:, 0], "alike": count + np.flatnonzero(is_alike.numpy())}
