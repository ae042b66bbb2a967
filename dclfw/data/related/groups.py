"""Groups of related images, from their names and their thumbnails."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dclfw.data.files.source import FileSource
from dclfw.data.related.budget import affordable, cached, most_decoded
from dclfw.data.related.copies import near_copies
from dclfw.data.related.equal_files import equal_files, files_of, sizes_and_times
from dclfw.data.related.map_tiles import are_tiles, touching_tiles
from dclfw.data.related.names import AXES, names_of, series_of, stems_of, sure_families
from dclfw.data.related.series import related_series, shots_of
from dclfw.data.related.thumbnails import Thumbnails, thumbnails_of
from dclfw.data.source import ImageSource
from dclfw.storage.cache import Arrays

_MOST_NAMES = 50_000  # of more, all names are read only if the sample has related images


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
    files = files_of(source, chosen) if len(seen) < len(chosen) else []
    sizes = sizes_and_times(files)
    labelled = _labelled_groups(source, chosen) if len(seen) < len(chosen) else []

    def find() -> Arrays:
        return _find(thumbnails_of(source, chosen[seen]), names, seen, labelled + equal_files(files, sizes[:, 0]))

    found = cached([(source, chosen[seen])], [names.tobytes(), sizes.tobytes(), repr(labelled)], find)
    firsts = np.arange(len(chosen))
    firsts[found["joined"]] = found["firsts"]
    is_first = firsts == np.arange(len(chosen))
    groups = (np.cumsum(is_first) - 1)[firsts]
    group_names = names[is_first].astype(np.result_type(names, found["keys"]))
    group_names[groups[found["named"]]] = found["keys"]
    return Relations(groups, group_names, len(seen))


def _labelled_groups(source: ImageSource, chosen: np.ndarray) -> list[list[int]]:
    """Return the places of each group among the images with masks, if those are few enough to be decoded."""
    if not isinstance(source, FileSource):
        return []
    places = np.flatnonzero(np.isin(chosen, source.with_masks()))
    if not 1 < len(places) <= most_decoded(source, chosen[places]):
        return []
    groups = related_groups(source, chosen[places])
    return [places[groups == group].tolist() for group in np.flatnonzero(np.bincount(groups) > 1)]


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


def _find(thumbnails: Thumbnails, names: np.ndarray, seen: np.ndarray, known: list[list[int]]) -> Arrays:
    """Group images by their names, the thumbnails of those at the places ``seen``, and the ``known`` groups."""
    seen_stems = stems_of(names[seen])
    is_sample = len(seen) < len(names)
    joining = _Joining(len(names))

    families = sure_families(seen_stems)
    reads_all_names = is_sample and (bool(families) or len(names) <= _MOST_NAMES)
    stems = stems_of(names) if reads_all_names else []
    for key, places in (sure_families(stems) if reads_all_names else families).items():
        joining.join(places, key)
    if are_tiles(seen_stems, thumbnails.gray):
        stems = stems or stems_of(names)
        for key, places in touching_tiles(stems):
            joining.join(places, key)
    for pair in near_copies(thumbnails):
        joining.join(seen[pair])
    for places in known:
        joining.join(places)

    for axis in range(AXES):
        series = series_of(seen_stems, axis)
        groups = joining.firsts()[seen]
        related = related_series(series, thumbnails, groups)
        if is_sample and all(np.ptp(groups[one.members]) == 0 for one in related):
            continue  # the pixels add nothing to the names
        if is_sample:
            stems = stems or stems_of(names)
            keys = {one.key for one in related}
            stands_for_all = 2 * sum(len(one.members) for one in related) > len(seen)
            related = [one for one in series_of(stems, axis) if stands_for_all or one.key in keys]
        elif len(series) == len(related) == 1:
            related = shots_of(related[0], thumbnails)
        for one in related:
            joining.join(one.members, one.key)
    return joining.record()
