"""A frozen encoder's maps, computed once for any pixels and then read from the cache."""

import math
import random

import torch
from torch import Tensor

from dclfw.encoders.base import Encoder
from dclfw.features.extraction import check_finite
from dclfw.storage.cache import CACHE_VERSION, Cache, digest
from dclfw.weights.identity import identity_of_encoder, in_full_precision

_FILE_HEADER_BYTES = 128
_LARGEST = torch.finfo(torch.float16).max


class _Reservation:
    """The cache protects a list of entries for as long as one of these exists."""


class StoredMaps:
    """Gives an encoder's ``feature_map``, rounded to half precision whether it was cached or not.

    An entry is named after the pixels, so training, the monitor set and the probe share it, and so do all runs.

    Args:
        encoder: The encoder, in eval mode. Its weights must not change afterwards.
        cache_gb: The most disk space, in GB, for the maps of all frozen encoders. Further maps are computed each time.
    """

    def __init__(self, encoder: Encoder, cache_gb: float) -> None:
        self._encoder = encoder
        self._limit_bytes = cache_gb * 1e9
        self._cache = Cache("frozen")
        self._folder = f"{CACHE_VERSION}-{identity_of_encoder(encoder)}"
        self._reserved: set[str] = set()
        self._reservation = _Reservation()

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        """Return the maps (N, D, h, w) of images (N, C, H, W) from 0 to 1, with their channels last in memory."""
        names = [self._entry(image) for image in images.cpu()]
        maps = {}
        # In an order of its own, so that runs which go on at once find each other's maps.
        for place in random.Random().sample(range(len(names)), len(names)):
            kept = self._cache.read(names[place])
            maps[place] = self._compute(images[place]) if kept is None else torch.from_numpy(kept)
            entry_bytes = maps[place].nbytes + _FILE_HEADER_BYTES
            if kept is None:
                self._reserve(names, entry_bytes, needs_room=True)
                if names[place] in self._reserved and self._cache.has_room_for(len(names) * entry_bytes):
                    self._cache.write(names[place], maps[place].numpy())
        self._reserve(names, entry_bytes, needs_room=False)
        return torch.stack([maps[place] for place in range(len(names))]).to(images.device, images.dtype).movedim(-1, 1)

    def _entry(self, image: Tensor) -> str:
        pixels = image.contiguous().numpy()
        return f"{self._folder}/{digest([str(pixels.shape), pixels.data])}.npy"

    def _compute(self, image: Tensor) -> Tensor:
        """Return one image's map (h, w, D) on the CPU. A batch would make it depend on the others' rounding."""
        with in_full_precision(image.device):
            maps = self._encoder.feature_map(image[None])[0]
        check_finite(maps)
        return maps.clamp(-_LARGEST, _LARGEST).half().movedim(0, -1).contiguous().cpu()

    def _reserve(self, names: list[str], entry_bytes: int, needs_room: bool) -> None:
        """Make room for as many more entries as the limit allows, and keep other runs from deleting them."""
        room = max(0, int(self._limit_bytes // entry_bytes) - len(self._reserved))
        new = [name for name in names if name not in self._reserved][:room]
        if new:
            self._reserved.update(new)
            reservation = _Reservation()
            self._cache.reserve(reservation, self._reserved, entry_bytes, self._limit_bytes if needs_room else math.inf)
            self._reservation = reservation  # which ends the earlier one
