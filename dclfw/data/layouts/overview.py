"""What a sample of a set's files shows: their sizes, their classes' shares, and which of them cannot be read."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from tqdm import tqdm

from dclfw.base.errors import UnreadableImageError
from dclfw.base.spacing import evenly_spaced
from dclfw.data.files.dividing import stored_bytes
from dclfw.data.files.source import FileSource

_SHRINK = 8  # a JPEG still has to be decoded whole, but at a fraction of the cost
_MOST_MASKS = 300
_BYTES_PER_THOUSAND_FILES = 2**28  # of larger files, fewer are opened in proportion
_FEWEST_OPENED = 8
_SIZED_FILES = 16  # how many files tell how large the files are


@dataclass
class Overview:
    """What the files that were opened show."""

    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    """How many of the images have each width and height."""
    pixels: Counter[int] = field(default_factory=Counter)
    """How many pixels of the masks have each class. -1 is for the ignored pixels."""
    masks: int = 0
    """How many masks were read."""
    unreadable: dict[str, dict[int, str]] = field(default_factory=dict)
    """For each split, the indices of the images that cannot be used, each with the reason."""


def overview(sources: Mapping[str, FileSource], most: int) -> Overview:
    """Open at most so many evenly spaced images of each split, or fewer if they are large, and some of their masks."""
    seen = Overview()
    for split, source in sources.items():
        seen.unreadable[split] = {}
        masked = source.with_masks()
        mask_count = _affordable(source, min(most, _MOST_MASKS))
        with_mask = {int(masked[place]) for place in evenly_spaced(len(masked), mask_count)}
        indices = sorted({*evenly_spaced(len(source), _affordable(source, most)), *with_mask})
        for index in tqdm(indices, f"Reading {split}", unit="image", delay=2, leave=False):
            try:
                _add_image(seen, source, index, index in with_mask)
            except UnreadableImageError as error:
                seen.unreadable[split][index] = str(error)
    return seen


def _add_image(seen: Overview, source: FileSource, index: int, with_mask: bool) -> None:
    picture = source.picture(index)
    picture.decode(_SHRINK)  # only decoding shows whether the file is whole
    if with_mask:
        counts = np.bincount(source.labels(index).numpy().ravel() + 1)  # bincount takes no -1
        seen.pixels.update({int(shifted) - 1: int(counts[shifted]) for shifted in np.flatnonzero(counts)})
        seen.masks += 1
    seen.sizes[picture.size] += 1


def _affordable(source: FileSource, wanted: int) -> int:
    """Return how many of a source's files to open, which is fewer than ``wanted`` if the files are large."""
    sizes = []
    for index in evenly_spaced(len(source), _SIZED_FILES):
        with suppress(OSError, UnreadableImageError):
            sizes.append(stored_bytes(source.path(index)))
    usual_bytes = max(1, int(np.median(sizes or [1])))
    affordable = wanted * _BYTES_PER_THOUSAND_FILES // (1000 * usual_bytes)
    return min(wanted, max(_FEWEST_OPENED, affordable))
