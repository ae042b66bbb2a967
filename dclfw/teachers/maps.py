"""The training process's side of a frozen teacher: the maps of whole images, computed when they are first needed."""

import math
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import suppress

import torch
from torch import Tensor
from tqdm import tqdm

from dclfw.base import distributed
from dclfw.base.errors import UnreadableImageError
from dclfw.data.source import ImageSource, as_float
from dclfw.storage.cache import Cache
from dclfw.teachers.requests import Request, Requests

_FREE_SHARE = 0.25  # of a GPU's memory, which the maps that are kept on it leave alone
_KEPT_BYTES_ON_CPU = 256e6
_IMAGES_PER_PASS_ON_GPU = 16


class TeacherMaps:
    """Answers a batch's requests from the device's memory, else from the cache, else by running the teacher.

    A map is rounded to half precision wherever it comes from, so a run does not depend on what the cache holds.

    Args:
        network: Gives the maps (N, D, h, w) of images (N, C, H, W) from 0 to 1.
        device: Where the network runs and the maps are wanted.
        splits: The requests' makers, which can load an image again if its entry is deleted or damaged.
    """

    def __init__(self, network: Callable[[Tensor], Tensor], device: torch.device, splits: Sequence[Requests]) -> None:
        self._network = network
        self._device = device
        self._splits = splits
        # On a CPU a batch is no faster, and it would make a map depend on the rounding of the others.
        self._images_per_pass = _IMAGES_PER_PASS_ON_GPU if device.type == "cuda" else 1
        self._cache = Cache("teachers")
        self._in_memory: dict[str, Tensor] = {}
        self._entries = {entry for split in splits for entry in split.entries.values()}
        self._missing = sum(not self._cache.has(entry) for entry in self._entries)
        self._computed = 0

    def __call__(self, requests: Sequence[Request]) -> Tensor:
        """Return the maps (N, D, h, w) in float32, with their channels last in memory."""
        maps = [self._kept(request.entry) for request in requests]
        lacking = [place for place, found in enumerate(maps) if found is None]
        for start in range(0, len(lacking), self._images_per_pass):
            places = lacking[start : start + self._images_per_pass]
            for place, computed in zip(places, self._compute([requests[place] for place in places]), strict=True):
                maps[place] = computed
        found = [own for own in maps if own is not None]
        self._keep(requests, found)
        with torch.autocast(self._device.type, enabled=False):  # a CPU's autocast to bfloat16 cannot stack float16
            return torch.stack(found).float().movedim(-1, 1)

    def of_images(self, split: Requests, source: ImageSource, indices: Sequence[int]) -> Iterator[Tensor]:
        """Yield the maps (D, h, w) of those images that can be read. All ranks call it, and share what is cached."""
        if split.entries:
            own_share = indices[distributed.rank() :: distributed.world_size()]
            missing = [index for index in own_share if not self._cache.has(split.entries[index])]
            is_quiet = not missing or distributed.rank() > 0
            for _ in tqdm(self._each(split, source, missing), "Teacher's maps", len(missing), disable=is_quiet):
                pass
        distributed.gather_lists([])  # which waits for the other ranks
        yield from self._each(split, source, indices)

    def reserve(self, map_bytes: int, limit_bytes: float) -> bool:
        """Make room in the cache, and keep other runs from deleting the maps. Tell whether the disk has that room."""
        self._cache.reserve(self, self._entries, map_bytes, limit_bytes)
        return self._cache.has_room_for(map_bytes * self._missing)

    def progress(self) -> str | None:
        """Say how many of this rank's share of the missing maps it has computed, until it has them all."""
        share = math.ceil(self._missing / distributed.world_size())
        return f"{self._computed}/{share}" if self._computed < share else None

    def _each(self, split: Requests, source: ImageSource, indices: Sequence[int]) -> Iterator[Tensor]:
        for start in range(0, len(indices), self._images_per_pass):
            requests = []
            for index in indices[start : start + self._images_per_pass]:
                with suppress(UnreadableImageError):  # the loader skips the image, and says so
                    requests.append(split.request(source, index))
            if requests:
                yield from self(requests)

    def _kept(self, entry: str | None) -> Tensor | None:
        """Return a map (h, w, D) that has been computed before."""
        if entry is None:
            return None
        if entry in self._in_memory:
            return self._in_memory[entry]
        stored = self._cache.read(entry)
        if stored is None:
            return None
        maps = torch.from_numpy(stored)
        return (maps.pin_memory() if self._device.type == "cuda" else maps).to(self._device, non_blocking=True)

    def _compute(self, requests: Sequence[Request]) -> Tensor:
        """Return the maps (N, h, w, D) of one pass, and write them to the cache."""
        images = torch.stack([as_float(self._image_of(request).to(self._device)) for request in requests])
        maps = self._network(images.clamp(0, 1)).half().movedim(1, -1).contiguous()
        for request, own in zip(requests, maps, strict=True):
            if request.entry is not None:
                self._cache.write(request.entry, own.cpu().numpy())
                self._computed += 1
        return maps

    def _image_of(self, request: Request) -> Tensor:
        if request.image is not None:
            return request.image
        assert request.entry is not None
        images = (split.image_of(request.entry) for split in self._splits)
        return next(image for image in images if image is not None)

    def _keep(self, requests: Sequence[Request], maps: Sequence[Tensor]) -> None:
        new = {own.entry: found for own, found in zip(requests, maps, strict=True) if own.entry is not None}
        if not new.keys() <= self._in_memory.keys() and self._has_room_for(new, maps[0].nbytes):
            self._in_memory |= new

    def _has_room_for(self, entries: Sized, map_bytes: int) -> bool:
        if self._device.type != "cuda":
            return (len(self._in_memory) + len(entries)) * map_bytes <= _KEPT_BYTES_ON_CPU
        free, total = torch.cuda.mem_get_info(self._device)
        return free > _FREE_SHARE * total
