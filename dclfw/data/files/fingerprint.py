"""A record of a set of images, by which a later look can name those that were added, removed or changed."""

import math
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import filterfalse
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.data.files.source import FileSource
from dclfw.data.source import ImageSource, as_float

_SIZED_FILES, _READ_FILES, _DECODED_IMAGES = 100_000, 5_000, 64
_BLOCK, _BLOCKS = 2**16, 16
_NAMED = 3


def file_mark(path: Path) -> tuple[int, int]:
    """Return a file's size and checksum. Of a file above 1 MiB, 16 evenly spaced blocks are read."""
    checksum, size = 0, path.stat().st_size
    with path.open("rb") as file:
        for start in np.linspace(0, max(0, size - _BLOCK), min(_BLOCKS, math.ceil(size / _BLOCK))):
            file.seek(int(start))
            checksum = zlib.crc32(file.read(_BLOCK), checksum)
    return size, checksum


def fingerprint(source: ImageSource) -> dict[str, Any]:
    """Return the names of all images, and four numbers for each that is looked at. NaN is for what is not known."""
    if isinstance(source, FileSource):
        names, marks = source.names().tolist(), _file_marks(source)
    else:
        names, marks = [], _pixel_marks(source)
    packed = np.frombuffer(zlib.compress(b"\0".join(names)), np.uint8).copy()
    indices, rows = torch.tensor(list(marks)), torch.tensor(list(marks.values()), dtype=torch.float64)
    return {"count": len(source), "names": torch.from_numpy(packed), "indices": indices, "marks": rows}


def differences(old: dict[str, Any], new: dict[str, Any], excused: Callable[[str], bool] | None = None) -> list[str]:
    """Say how the images of two fingerprints differ, but for the changed ones whose names are ``excused``."""
    (old_names, old_marks), (new_names, new_marks) = _unpacked(old), _unpacked(new)
    found = {"added": new_names - old_names, "removed": old_names - new_names}
    if not (old_names and new_names) and old["count"] != new["count"]:
        return [f"there were {old['count']}, and there are {new['count']}"]
    shared = sorted(old_marks.keys() & new_marks.keys())
    # Pixels that are computed may differ in their last digits on another machine.
    apart = [np.abs(old_marks[name] - new_marks[name]) > 1e-4 for name in shared]
    found["changed"] = {name for name, flags in zip(shared, apart, strict=True) if flags[:2].any()}
    found["with other labels"] = {name for name, flags in zip(shared, apart, strict=True) if flags[2:].any()}
    for what in ("changed", "with other labels") if excused else ():
        found[what] = set(filterfalse(excused, found[what]))
    return [f"{len(names)} {what} ({_some(names)})" for what, names in found.items() if names]


def _file_marks(source: FileSource) -> dict[int, list[float]]:
    marks: dict[int, list[float]] = {}
    sized, mark_of = evenly_spaced(len(source), _SIZED_FILES), cache(file_mark)  # one file may hold all labels
    read = {sized[place] for place in evenly_spaced(len(sized), _READ_FILES)}

    def mark(path: Path | None, index: int) -> tuple[float, float]:
        return (0, 0) if path is None else mark_of(path) if index in read else (path.stat().st_size, math.nan)

    for index in sized if source.is_in_files else read:
        with suppress(OSError, UserError):  # the loader skips an unreadable image, and says so
            content = source.content(index)
            own = mark(source.path(index), index) if content is None else (len(content), zlib.crc32(content))
            marks[index] = [*own, *mark(source.label_file(index), index)]
    return marks


def _pixel_marks(source: ImageSource) -> dict[int, list[float]]:
    def mark(index: int) -> list[float]:
        visited = source.at_visit(0, 0)
        parts = [as_float(visited.image(index)), visited.labels(index) if source.labelled else torch.zeros(1)]
        values = [part.double().flatten() for part in parts]
        return [
            float(x.mean()) for part in values for x in (part, part * torch.arange(len(part)).double().sqrt().sin())
        ]

    marks = {}
    for index in evenly_spaced(len(source), _DECODED_IMAGES):
        with suppress(UserError):
            if (first := mark(index)) == mark(index):  # or else the Dataset draws from a generator of its own
                marks[index] = first
    return marks


def _unpacked(record: dict[str, Any]) -> tuple[set[str], dict[str, np.ndarray]]:
    text = os.fsdecode(zlib.decompress(record["names"].numpy().tobytes()))
    names = text.split("\0") if text else []
    rows = zip(record["indices"].tolist(), record["marks"].numpy(), strict=True)
    return set(names), {names[index] if names else f"item {index}": marks for index, marks in rows}


def _some(names: set[str]) -> str:
    return ", ".join(sorted(names)[:_NAMED]) + (", ..." if len(names) > _NAMED else "")
