"""How many images are decoded to find the related ones, and keeping the result so that it is done once."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.data.files import parts
from dclfw.data.files.dividing import stored_bytes
from dclfw.data.files.source import FileSource
from dclfw.data.source import ImageSource, file_state
from dclfw.storage.cache import CACHE_VERSION, Arrays, Cache, digest

MOST_COMPARED = 10_000
"""Of more files, only a sample is decoded, as each is compared with every other."""
_MOST_BYTES = 2**32  # of files, which one core decodes in about a minute
_MOST_ITEM_BYTES = 2**29  # of a Dataset's pixels, whose groups cannot be cached
_SAMPLE = 512
_STRETCH = 32  # consecutive images of the sample, which are enough to show a clip
_SIZED = 8  # images that tell how large the images are
_FEWEST_CACHED_BYTES = 2**19  # fewer are decoded in a moment


def cached(
    decoded: Sequence[tuple[ImageSource, np.ndarray]], key: Sequence[str | bytes], compute: Callable[[], Arrays]
) -> Arrays:
    """Return what follows from a ``key`` and the images of sources at some indices, through the cache if that pays."""
    files = [(source, indices) for source, indices in decoded if isinstance(source, FileSource)]
    if len(files) < len(decoded):
        return compute()
    if sum(len(indices) * _usual_bytes(source, indices) for source, indices in files) < _FEWEST_CACHED_BYTES:
        return compute()
    state_of = cache(_state)  # an archive holds many images
    states = [state_of(_file_with(source, int(index))) for source, indices in files for index in indices]
    names = [name for source, indices in files for name in source.names()[indices].tolist()]
    states += [name.hex() for name in names if name.endswith(parts.ENDING.encode())]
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
                sizes.append(stored_bytes(source.path(index)))
    return max(1, sorted(sizes)[len(sizes) // 2])


def _file_with(source: FileSource, index: int) -> Path:
    """Return an image's file, or the archive that the image is in."""
    path = source.path(index)
    return parts.file_of(path) if source.is_in_files else next(filter(Path.exists, path.parents))


def _state(file: Path) -> str:
    try:
        return file_state(file)
    except OSError:
        return "unreadable"
