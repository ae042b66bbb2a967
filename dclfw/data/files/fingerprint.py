"""A record of a set of images, by which a later look can name the images that were added, removed or changed."""

import math
import os
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.data.files import parts
from dclfw.data.files.source import FileSource
from dclfw.data.source import ImageSource, as_float

_MOST_SIZED_FILES = 100_000
_MOST_READ_FILES = 5_000
_MOST_DECODED_IMAGES = 64
_BLOCK_BYTES = 2**16
_MOST_BLOCKS = 16
_TOLERANCE = 1e-4  # pixels that are computed may differ in their last digits on another machine
_MOST_NAMED = 3

_Marks = dict[int, list[float]]
"""For the index of each image that is looked at, two numbers of the image and two of its labels."""


def file_mark(path: Path) -> tuple[int, int]:
    """Return a file's size and checksum. Of a file above 1 MiB, 16 evenly spaced blocks are read."""
    size = path.stat().st_size
    blocks = min(_MOST_BLOCKS, math.ceil(size / _BLOCK_BYTES))
    checksum = 0
    with path.open("rb") as file:
        for start in np.linspace(0, max(0, size - _BLOCK_BYTES), blocks):
            file.seek(int(start))
            checksum = zlib.crc32(file.read(_BLOCK_BYTES), checksum)
    return size, checksum


def fingerprint(source: ImageSource) -> dict[str, Any]:
    """Return the names of all images, and four numbers for each image that is looked at. NaN is an unknown number."""
    if isinstance(source, FileSource):
        names = source.names().tolist()
        marks = _file_marks(source)
    else:
        names = []
        marks = _pixel_marks(source)
    packed_names = np.frombuffer(zlib.compress(b"\0".join(names)), np.uint8).copy()
    return {
        "count": len(source),
        "names": torch.from_numpy(packed_names),
        "indices": torch.tensor(list(marks)),
        "marks": torch.tensor(list(marks.values()), dtype=torch.float64),
    }


def differences(old: dict[str, Any], new: dict[str, Any], excused: Callable[[str], bool] | None = None) -> list[str]:
    """Return phrases that say how the images of two fingerprints differ.

    Args:
        old: The earlier fingerprint.
        new: The later fingerprint.
        excused: Tells from an image's name whether a change of the image or of its labels is to be passed over.
    """
    old_names, old_marks = _unpacked(old)
    new_names, new_marks = _unpacked(new)
    if not (old_names and new_names) and old["count"] != new["count"]:
        return [f"there were {old['count']}, and there are {new['count']}"]
    changed = set()
    relabelled = set()
    for name in old_marks.keys() & new_marks.keys():
        differs = np.abs(old_marks[name] - new_marks[name]) > _TOLERANCE
        if not differs.any() or (excused is not None and excused(name)):
            continue
        if differs[:2].any():
            changed.add(name)
        if differs[2:].any():
            relabelled.add(name)
    by_kind = {
        "added": new_names - old_names,
        "removed": old_names - new_names,
        "changed": changed,
        "with other labels": relabelled,
    }
    return [f"{len(names)} {kind} ({_first_few(names)})" for kind, names in by_kind.items() if names]


def _file_marks(source: FileSource) -> _Marks:
    """Return the sizes of many images and their label files, and the checksums of fewer."""
    sized = evenly_spaced(len(source), _MOST_SIZED_FILES)
    read = {sized[place] for place in evenly_spaced(len(sized), _MOST_READ_FILES)}
    cached_mark = cache(file_mark)  # one file may hold all labels

    def mark(paths: Sequence[Path], index: int) -> tuple[float, float]:
        size = sum(path.stat().st_size for path in paths)
        if paths and index not in read:
            return size, math.nan
        return size, sum(cached_mark(path)[1] for path in paths)

    marks: _Marks = {}
    indices = sized if source.is_in_files else read  # an image in a shard has no size without being read
    for index in indices:
        with suppress(OSError, UserError):  # the loader skips an unreadable image, and says so
            content = source.content(index)
            file = parts.file_of(source.path(index))
            image_mark = mark([file], index) if content is None else (len(content), zlib.crc32(content))
            marks[index] = [*image_mark, *mark(source.label_files(index), index)]
    return marks


def _pixel_marks(source: ImageSource) -> _Marks:
    """Return two means each of the pixels and the labels of a few images that have no files."""

    def mark(index: int) -> list[float]:
        visited = source.at_visit(0, 0)
        image = as_float(visited.image(index))
        labels = visited.labels(index) if source.labelled else torch.zeros(1)
        return [*_two_means(image), *_two_means(labels)]

    marks = {}
    for index in evenly_spaced(len(source), _MOST_DECODED_IMAGES):
        with suppress(UserError):
            first = mark(index)
            if first == mark(index):  # or else the Dataset draws from a generator of its own
                marks[index] = first
    return marks


def _two_means(tensor: Tensor) -> tuple[float, float]:
    """Return the plain mean, and a mean that is weighted by position and so changes if the values are reordered."""
    values = tensor.double().flatten()
    weights = torch.arange(len(values)).double().sqrt().sin()
    return float(values.mean()), float((values * weights).mean())


def _unpacked(record: dict[str, Any]) -> tuple[set[str], dict[str, np.ndarray]]:
    """Return the names of a fingerprint's images, and its marks by name."""
    text = os.fsdecode(zlib.decompress(record["names"].numpy().tobytes()))
    names = text.split("\0") if text else []
    marks_by_name = {}
    for index, marks in zip(record["indices"].tolist(), record["marks"].numpy(), strict=True):
        name = names[index] if names else f"item {index}"
        marks_by_name[name] = marks
    return set(names), marks_by_name


def _first_few(names: set[str]) -> str:
    shown = sorted(names)[:_MOST_NAMED]
    if len(names) > _MOST_NAMED:
        shown.append("...")
    return ", ".join(shown)
