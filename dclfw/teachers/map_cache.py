"""A frozen teacher's maps of whole images, kept in the cache."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from tqdm import tqdm

from dclfw.base import distributed
from dclfw.base.errors import UnreadableImageError, UserError
from dclfw.data.source import ImageSource, identity_of
from dclfw.storage.cache import CACHE_VERSION, Cache

WHOLE_MAPS = "whole_maps"
"""The name of the batch's extra that holds the maps."""

Compute = Callable[[ImageSource, int], Tensor]
"""Gives the map (D, h, w) of a source's image."""


class CachedMaps:
    """Gives each sample a network's map of its whole image, as the extra "whole_maps".

    An entry is named after its image, so runs and splits share it, and a changed image gets a new one.

    Args:
        network: A name that changes with the network and the images' size.
        source: The images.
        indices: Those of them that will be asked for.
        recompute: Gives a map on the CPU, in case its entry is deleted or damaged during the run.
    """

    def __init__(self, network: str, source: ImageSource, indices: Iterable[int], recompute: Compute) -> None:
        self._cache = Cache("teachers")
        self._network = network
        self._recompute = recompute
        self._source = source.at_visit(0, 0)
        self._identities = {index: identity_of(self._source, index) for index in indices}

    def __call__(self, source: ImageSource, index: int) -> dict[str, Tensor]:
        if index not in self._identities:
            raise UserError(
                f"A batch holds image {index}, which the frozen teacher was not prepared for. A datamodule's loaders "
                "must keep to its indices_of(split), and training needs model.prepare(datamodule, training=True)."
            )
        maps = self._cache.read(self._entry(index))
        if maps is None:
            maps = self._recompute(self._source, index).half().numpy()
            self._cache.write(self._entry(index), maps)
        return {WHOLE_MAPS: torch.from_numpy(maps)}

    def entries(self) -> set[str]:
        """Return the names of the cache's entries that these maps are read from."""
        return {self._entry(index) for index in self._identities}

    def is_fixed(self, source: ImageSource) -> bool:
        """Tell whether the images are the same at every visit. Those of a Dataset with random transforms are not."""
        other = source.at_visit(1, 1)
        if other is source:
            return True
        return all(identity_of(other, index) == identity for index, identity in self._identities.items())

    def fill(self, compute: Compute, map_bytes: int) -> bool:
        """Compute the maps that the cache lacks, and tell whether every rank could keep them all.

        The ranks first share the work. Then each computes what it still lacks, as they may not share a disk.
        """
        indices = list(self._identities)
        own_share = indices[distributed.rank() :: distributed.world_size()]
        for wanted in (own_share, indices):
            is_kept = self._fill(wanted, compute, map_bytes)
            if not all(distributed.gather_lists([is_kept])):
                return False
        return True

    def _fill(self, indices: Sequence[int], compute: Compute, map_bytes: int) -> bool:
        missing = [index for index in indices if not self._cache.has(self._entry(index))]
        if not self._cache.has_room_for(map_bytes * len(missing)):
            return False
        for index in tqdm(missing, "Teacher's maps", unit="image", disable=not missing or distributed.rank() > 0):
            try:
                maps = compute(self._source, index)
            except UnreadableImageError:  # the loader skips the image, and says so
                continue
            if not self._cache.write(self._entry(index), maps.half().cpu().numpy()):
                return False
        return True

    def _entry(self, index: int) -> str:
        return f"{CACHE_VERSION}-{self._network}/{self._identities[index]}.npy"


def reserve(caches: Sequence[CachedMaps], map_bytes: int, limit_bytes: float) -> None:
    """Make room for the maps of a run's splits, and keep other runs from deleting them while the first is in use."""
    entries = set().union(*(cache.entries() for cache in caches))
    Cache("teachers").reserve(caches[0], entries, map_bytes, limit_bytes)
