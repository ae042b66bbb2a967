"""What a sample of a set's files shows: their sizes, their classes' shares, and which of them cannot be read."""

import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from tqdm import tqdm

from dclfw.base.errors import UnreadableImageError
from dclfw.base.spacing import evenly_spaced
from dclfw.data.files.source import FileSource

_SHRINK = 8  # a JPEG still has to be decoded whole, but at a fraction of the cost
_MOST_BYTES = 2**28
_MOST_MASKS = 300


@dataclass
class Overview:
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    """How many of the images that were opened have each width and height."""
    pixels: Counter[int] = field(default_factory=Counter)
    """How many pixels of the masks that were read have each class. -1 is for the ignored."""
    masks: int = 0
    unreadable: dict[str, dict[int, str]] = field(default_factory=dict)
    """For each split, why its images at these indices cannot be used."""


def overview(sources: Mapping[str, FileSource], most: int) -> Overview:
    """Open at most so many evenly spaced images of each split, or fewer if they are large, and some of their masks."""
    found = Overview()
    for split, source in sources.items():
        reasons = found.unreadable[split] = {}
        masked = source.with_masks()
        with_labels = {
            int(masked[place]) for place in evenly_spaced(len(masked), _affordable(source, min(most, _MOST_MASKS)))
        }
        chosen = sorted({*evenly_spaced(len(source), _affordable(source, most)), *with_labels})
        for index in tqdm(chosen, f"Reading {split}", unit="image", delay=2, leave=False):
            try:
                picture = source.picture(index)
                picture.decode(_SHRINK)
                if index in with_labels:
                    counts = np.bincount(source.labels(index).numpy().ravel() + 1)
                    found.pixels.update({int(place) - 1: int(counts[place]) for place in np.flatnonzero(counts)})
                    found.masks += 1
                found.sizes[picture.size] += 1
            except UnreadableImageError as error:
                reasons[index] = str(error)
    return found


def _affordable(source: FileSource, most: int) -> int:
    """Return how many of the source's files fit into a few seconds, in proportion to the ``most`` that are wanted."""
    sizes = []
    for index in evenly_spaced(len(source), 16):
        with suppress(OSError):
            sizes.append(os.stat(source.path(index)).st_size)  # noqa: PTH116
    usual = max(1, int(np.median(sizes or [1])))
    return min(most, max(8, most * _MOST_BYTES // (1000 * usual)))
