"""Exact copies among files that are too many to decode."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np

from dclfw.data.files.source import FileSource
from dclfw.data.source import ImageSource, checksum_of
from dclfw.storage.cache import digest

MOST_SIZED = 50_000
"""Of more files, none is asked for its size."""


def files_of(source: ImageSource, indices: np.ndarray) -> list[Path]:
    """Return the files of some images, or none if they are too many or are not files of their own."""
    if not isinstance(source, FileSource) or not source.is_in_files or len(indices) > MOST_SIZED:
        return []
    return [source.path(index) for index in indices.tolist()]


def sizes_and_times(files: list[Path]) -> np.ndarray:
    """Return a row (N, 2) for each file, which holds zeros if the file is missing."""
    rows = np.zeros((len(files), 2), np.int64)
    for place, file in enumerate(files):
        with suppress(OSError):
            status = file.stat()
            rows[place] = status.st_size, status.st_mtime_ns
    return rows


def equal_files(files: list[Path], sizes: np.ndarray) -> list[list[int]]:
    """Return the places of each set of files with the same bytes. Only files that share their size are read."""
    _, size_numbers, counts = np.unique(sizes, return_inverse=True, return_counts=True)
    places_by_mark = defaultdict(list)
    for place in np.flatnonzero(counts[size_numbers] > 1).tolist():
        with suppress(OSError):
            places_by_mark[sizes[place], checksum_of(files[place])].append(place)
    # That checksum reads a few blocks, which in uncompressed files may all be margin.
    places_by_content = defaultdict(list)
    for places in places_by_mark.values():
        for place in places if len(places) > 1 else ():
            with suppress(OSError):
                places_by_content[digest([files[place].read_bytes()])].append(place)
    return [places for places in places_by_content.values() if len(places) > 1]
