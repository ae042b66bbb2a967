"""Groups of related images, from their names and their thumbnails."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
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
_FEWEST_CACHED = 32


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

    def compute() -> Arrays:
        return _find(source, chosen, names, seen)

    if isinstance(source, FileSource) and len(chosen) >= _FEWEST_CACHED:
        states = [_state(source, int(index)) for index in chosen[seen]]
        found = Cache("related").fetch(f"{digest([str(CACHE_VERSION), names.tobytes(), *states])}.npz", compute)
    else:
        found = compute()
    firsts = np.arange(len(chosen))
    firsts[found["joined"]] = found["firsts"]
    is_first = firsts == np.arange(len(chosen))
    groups = (np.cumsum(is_first) - 1)[firsts]
    group_names = names[is_first].astype(np.result_type(names, found["keys"]))
    group_names[groups[found["named"]]] = found["keys"]
    return Relations(groups, group_names, len(seen))


def affordable(source: ImageSource, indices: np.ndarray) -> np.ndarray:
    """Return the places among ``indices`` of the images to decode: all, or else evenly spaced stretches."""
    sizes = [1]
    for place in evenly_spaced(len(indices), _SIZED):
        with suppress(OSError, UserError):
            sizes.append(_bytes_of(source, int(indices[place])))
    budget = _MOST_BYTES if isinstance(source, FileSource) else _MOST_ITEM_BYTES
    most = min(MOST_COMPARED, max(_STRETCH, budget // sorted(sizes)[len(sizes) // 2]))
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


def _bytes_of(source: ImageSource, index: int) -> int:
    if not isinstance(source, FileSource):
        return source.at_visit(0, 0).image(index).numel()
    content = source.content(index)
    return max(1, source.path(index).stat().st_size if content is None else len(content))


def _state(source: FileSource, index: int) -> str:
    """Return a text that changes with an image's file, or with the archive that the image is in."""
    path = source.path(index)
    for file in (path,) if source.is_in_files else path.parents:
        with suppress(OSError):
            return file_state(file)
    return "absent"
