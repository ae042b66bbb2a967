"""A record of the contents of some files, by which a later look can tell whether any was edited."""

import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.base.ledger import digest_of
from dclfw.base.spacing import evenly_spaced
from dclfw.data.files import decode, parts
from dclfw.data.files.dividing import windows_of
from dclfw.data.files.source import FileSource
from dclfw.storage.cache import digest

Contents = str | Tensor
"""A checksum of every byte, or else each file's size and time of change (N, 2)."""

# A set of files up to these sizes is read in a few seconds.
_MOST_WHOLE_FILES = 50_000
_MOST_WHOLE_BYTES = 2**31
_MOST_STAMPED_FILES = 100_000  # network storage takes minutes to give the sizes of a million
_BLOCK_BYTES = 2**20
_SECOND = 10**9
_COARSEST_TIME = 2 * _SECOND  # tar keeps whole seconds, and zip and FAT even ones


def contents_of(count: int, path_of: Callable[[int], Path | None], may_read: bool = True) -> Contents | None:
    """Return the record of ``count`` files, or None if one cannot be read. Too many or too large ones are not read."""
    paths = map(path_of, evenly_spaced(count, _MOST_STAMPED_FILES))
    try:
        files = {path: path.stat() for path in dict.fromkeys(map(parts.file_of, filter(None, paths)))}
        total = sum(status.st_size for status in files.values())
        if may_read and count <= _MOST_WHOLE_FILES and total <= _MOST_WHOLE_BYTES:
            return _checksum(files)
    except OSError:
        return None
    return torch.tensor([(status.st_size, status.st_mtime_ns) for status in files.values()]).long().reshape(-1, 2)


def content_digest(source: FileSource, index: int) -> str:
    """Return a text that changes with an image's bytes, but not with its name or its time."""
    try:
        content = source.content(index)
        return digest_of_image(source.path(index)) if content is None else digest([content])
    except (OSError, UserError):
        return "unreadable"


def digest_of_image(path: Path) -> str:
    """Return a digest of a file, or of the numbers of one of its parts."""
    if not parts.is_part(path):
        return digest_of(path)
    return digest(np.ascontiguousarray(decode.read_raster(own).numbers).tobytes() for own in windows_of(path))[:16]


def differ(old: Contents | None, new: Contents | None) -> bool:
    """Tell whether two records show an edit. A copy gives all files new times or none, but an edit only some."""
    if old is None or new is None:
        return False
    if isinstance(old, str) or isinstance(new, str):
        return type(old) is not type(new) or old != new
    if not torch.equal(old[:, 0], new[:, 0]):
        return True
    gaps = (new[:, 1] - old[:, 1]).abs()
    is_kept = (gaps == 0) | ((new[:, 1] % _SECOND == 0) & (gaps < _COARSEST_TIME))
    return len(old) / 2 <= int(is_kept.sum()) < len(old)


def _checksum(paths: Iterable[Path]) -> str:
    checksum = 0
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                checksum = zlib.crc32(block, checksum)
    return str(checksum)
