"""Groups of related images, from their names and their thumbnails."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.data.files.source import FileSource
from dclfw.data.related.copies import near_copies
from dclfw.data.related.names import AXES, names_of, series_of, stems_of, sure_families
from dclfw.data.related.series import related_series, shots_of
from dclfw.data.related.thumbnails import thumbnails_of
from dclfw.data.source import ImageSource, file_state
from dclfw.storage.cache import CACHE_VERSION, Arrays, Cache, digest

MOST_COMPARED = 10_000
"""Of more files, only a sample is decoded, as each is compared with every other."""
_MOST_BYTES = 2**32  # of files, which one core decodes in about a minute
_MOST_ITEM_BYTES = 2**29  # of a Dataset's pixels, whose groups cannot be cached
_SAMPLE = 512
_STRETCH = 32  # consecutive images of the sample, which are enough to show a clip
_SIZED = 8  # images that tell how large the images are
_MOST_NAMES = 50_000  # of more, all names are read only if the sample has related images
_FEWEST_CACHED_BYTES = 2**19  # fewer are decoded in a moment


class Relations(NamedTuple):
    """The groups of N images."""

    groups: np.ndarray
    """(N,), each image's group. The groups are numbered from 0 in the order of their first images."""
    names: np.ndarray
    """For each group, a name in bytes that stays the same as it grows. A lone image gives its own."""
    compared: int
    """How many of the images were decoded."""


def related_groups(source: ImageSource, indices: Sequence[int] | np.ndarray | None = None) -> np.ndarray:
    """Return a group number for each image, which is equal for frames of one clip, tiles of one scene and near-copies.

    The groups are numbered from 0 in the order of their first images, and are the same in every process.

    Args:
        source: The images.
        indices: Those of them to look at. By default, all.
    """
    return relations_of(source, indices).groups


def relations_of(source: ImageSource, indices: Sequence[int] | np.ndarray | None = None) -> Relations:
    """Return the groups of :func:`related_groups`, with their names."""
    chosen = np.arange(len(source)) if indices is None else np.asarray(indices, np.int64)
    names = names_of(source)[chosen]
    if len(chosen) < 2:
        return Relations(np.arange(len(chosen)), names, 0)
    seen = affordable(source, chosen)
    found = cached(source, chosen[seen], [names.tobytes()], lambda: _find(source, chosen, names, seen))
    firsts = np.arange(len(chosen))
    firsts[found["joined"]] = found["firsts"]
    is_first = firsts == np.arange(len(chosen))
    groups = (np.cumsum(is_first) - 1)[firsts]
    group_names = names[is_first].astype(np.result_type(names, found["keys"]))
    group_names[groups[found["named"]]] = found["keys"]
    return Relations(groups, group_names, len(seen))


def cached(
    source: ImageSource, decoded: np.ndarray, key: Sequence[str | bytes], compute: Callable[[], Arrays]
) -> Arrays:
    """Return what follows from a ``key`` and the images at the indices ``decoded``, through the cache if that pays."""
    if not isinstance(source, FileSource) or len(decoded) * _usual_bytes(source, decoded) < _FEWEST_CACHED_BYTES:
        return compute()
    state_of = cache(_state)  # an archive holds many images
    states = [state_of(_file_with(source, int(index))) for index in decoded]
    return Cache("related").fetch(f"{digest([str(CACHE_VERSION), *key, *states])}.npz", compute)


def most_decoded(source: ImageSource, indices: np.ndarray) -> int:
    """Return how many images like those at ``indices`` may be decoded."""
    budget = _MOST_BYTES if isinstance(source, FileSource) else _MOST_ITEM_BYTES
    return min(MOST_COMPARED, max(_STRETCH, budget // _usual_bytes(source, indices)))


def affordable(source: ImageSource, indices: np.ndarray) -> np.ndarray:
    """Return the places among ``indices`` of the images to decode: all, or else evenly spaced stretches."""
    most = most_decoded(source, indices)
    if len(indices) <= most:
        return np.arange(len(indices))
    starts = np.array(evenly_spaced(len(indices), min(most, _SAMPLE) // _STRETCH))
    return np.unique(starts[:, None] + np.arange(_STRETCH))


class _Joining:
    """Groups of places that grow together (union-find). A group is known by its first place."""

    def __init__(self, count: int) -> None:
        self._parents = np.arange(count)
        self._keys: list[tuple[str, int]] = []

    def join(self, places: Iterable[int], key: str | None = None) -> None:
        """Make one group of some places. The ``key`` is what their names share."""
        roots = np.fromiter(places, np.int64)
        while not np.array_equal(self._parents[roots], roots):
            self._parents[roots] = self._parents[self._parents[roots]]
            roots = self._parents[roots]
        self._parents[roots] = roots.min()
        if key is not None:
            self._keys.append((key, int(roots.min())))

    def firsts(self) -> np.ndarray:
        """Return the first place of each place's group."""
        while not np.array_equal(self._parents[self._parents], self._parents):
            self._parents = self._parents[self._parents]
        return self._parents.copy()

    def record(self) -> Arrays:
        """Return the places that have joined an earlier one with that place, and the groups' least keys."""
        firsts = self.firsts()
        joined = np.flatnonzero(firsts != np.arange(len(firsts)))
        keys = {firsts[place]: os.fsencode(key) for key, place in sorted(self._keys, reverse=True)}
        named = np.array(list(keys), np.int64)
        return {"joined": joined, "firsts": firsts[joined], "named": named, "keys": np.array(list(keys.values()), "S")}


def _find(source: ImageSource, indices: np.ndarray, names: np.ndarray, seen: np.ndarray) -> Arrays:
    """Group the images at ``indices``, of which those at the places ``seen`` are decoded."""
    thumbnails = thumbnails_of(source, indices[seen])
    seen_stems = stems_of(names[seen])
    is_sample = len(seen) < len(names)
    joining = _Joining(len(names))

    families = sure_families(seen_stems)
    reads_all_names = is_sample and (bool(families) or len(names) <= _MOST_NAMES)
    stems = stems_of(names) if reads_all_names else []
    for key, places in (sure_families(stems) if reads_all_names else families).items():
        joining.join(places, key)
    for pair in near_copies(thumbnails):
        joining.join(seen[pair])

    for axis in range(AXES):
        series = series_of(seen_stems, axis)
        groups = joining.firsts()[seen]
        related = related_series(series, thumbnails, groups)
        if is_sample and related:
            stems = stems or stems_of(names)
            keys = {one.key for one in related}
            stands_for_all = 2 * sum(len(one.members) for one in related) > len(seen)
            related = [one for one in series_of(stems, axis) if stands_for_all or one.key in keys]
        elif len(series) == len(related) == 1:
            related = shots_of(related[0], thumbnails)
        for one in related:
            joining.join(one.members, one.key)
    return joining.record()


def _usual_bytes(source: ImageSource, indices: np.ndarray) -> int:
    """Return the median size of a few images: that of their files, or else that of their pixels."""
    sizes = [1]
    for index in indices[evenly_spaced(len(indices), _SIZED)].tolist():
        with suppress(OSError, UserError):
            if not isinstance(source, FileSource):
                sizes.append(source.at_visit(0, 0).image(index).numel())
            elif (content := source.content(index)) is not None:
                sizes.append(len(content))
            else:
                sizes.append(source.path(index).stat().st_size)
    return max(1, sorted(sizes)[len(sizes) // 2])


def _file_with(source: FileSource, index: int) -> Path:
    """Return an image's file, or the archive that the image is in."""
    path = source.path(index)
    return path if source.is_in_files else next(filter(Path.exists, path.parents))


def _state(file: Path) -> str:
    try:
        return file_state(file)
    except OSError:
        return "unreadable"
