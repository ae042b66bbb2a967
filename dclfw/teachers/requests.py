"""The loader's side of a frozen teacher: it names each image's map, and loads the image if the cache lacks that."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import Tensor

from dclfw.core.types import Batch
from dclfw.data.loading.whole_images import WholeImages
from dclfw.data.source import ImageSource, identity_of
from dclfw.storage.cache import CACHE_VERSION, Cache

_ENTRIES = "teacher_entries"  # the names of a batch's extras
_IMAGES = "whole_images"


class Request(NamedTuple):
    """What the teacher needs to give one image's map. The map itself is large, so it does not travel with the batch."""

    entry: str | None
    """The map's name in the cache, or None if it is not to be cached."""
    image: Tensor | None
    """(C, H, W), the whole image, unless the cache had its map."""


class Requests:
    """Gives each sample of one split its ``Request``.

    An entry is named after its image, so runs and splits share it, and a changed image gets a new one.

    Args:
        whole: Loads a whole image at the teacher's size.
        source: The images.
        network: A name that changes with the network, its precision and the images' size.
        indices: The images whose maps are cached.
    """

    def __init__(self, whole: WholeImages, source: ImageSource, network: str = "", indices: Iterable[int] = ()) -> None:
        self._whole = whole
        self._cache = Cache("teachers")
        self._source = source.at_visit(0, 0)
        self._network = network
        self.entries = {index: self._entry_in(self._source, index) for index in indices}
        """The entry of each cached image, by its index."""

    def __call__(self, source: ImageSource, index: int) -> dict[str, Any]:
        # The images travel apart, as one tensor. Each tensor that a worker sends takes up an open file.
        entry, image = self.request(source, index)
        return {_ENTRIES: (entry, image is not None), _IMAGES: image}

    def request(self, source: ImageSource, index: int) -> Request:
        """Return the request for one image's map."""
        entry = self.entries.get(index)
        is_cached = entry is not None and self._cache.has(entry)
        return Request(entry, None if is_cached else self._whole.image(source, index))

    def image_of(self, entry: str) -> Tensor | None:
        """Load the image behind an entry. Return None if it is not one of this split's."""
        index = next((index for index, own in self.entries.items() if own == entry), None)
        return None if index is None else self._whole.image(self._source, index)

    def is_fixed(self, source: ImageSource) -> bool:
        """Tell whether the images are the same at every visit. Those of a Dataset with random transforms are not."""
        other = source.at_visit(1, 1)
        if other is source:
            return True
        return all(self._entry_in(other, index) == entry for index, entry in self.entries.items())

    def _entry_in(self, source: ImageSource, index: int) -> str:
        return f"{CACHE_VERSION}-{self._network}/{identity_of(source, index)}.npy"


def requests_in(batch: Batch) -> list[Request] | None:
    """Return the request of each of a batch's images, or None if its loader was not prepared for a frozen teacher."""
    extras = batch.extras or {}
    if _ENTRIES not in extras:
        return None
    images = iter(extras[_IMAGES])
    return [Request(entry, next(images) if has_image else None) for entry, has_image in extras[_ENTRIES]]


def without_requests(batch: Batch) -> Batch:
    """Return the batch with an empty list of requests."""
    return batch._replace(extras={**(batch.extras or {}), _ENTRIES: (), _IMAGES: ()})
