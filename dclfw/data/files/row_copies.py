"""Uncompressed copies, in the cache, of the large images in which a window cannot be decoded by itself."""

import errno
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dclfw.base.errors import UserError, log
from dclfw.base.files import replacing
from dclfw.data.files.parts import Box
from dclfw.data.source import file_state
from dclfw.storage.cache import CACHE_VERSION, Cache, digest

_FEWEST_PIXELS = 2**22  # a smaller image is decoded anew for each window
_BLOCK_PIXELS = 2**22


class CopyError(UserError):
    """A copy cannot be written. It is no fault of the image."""


def is_worth_it(width: int, height: int) -> bool:
    """Tell whether an image is so large that its windows should come from a copy."""
    return width * height > _FEWEST_PIXELS


def window(file: Path, key: str, size: tuple[int, int], read: Callable[[Box], np.ndarray], box: Box) -> np.ndarray:
    """Return a box (C, h, w) of an image, which is copied first if it is new or has changed.

    Args:
        file: The image's file.
        key: What tells the image from the file's others.
        size: The image's width and height.
        read: Gives the numbers (C, h, w) in a box of whole rows.
        box: The pixels that are wanted.
    """
    cache = Cache("rasters")
    entry = digest([f"{CACHE_VERSION} {file.resolve()} {key}"])[:16]
    copy = cache.folder / f"{entry}-{digest([file_state(file)])[:16]}.npy"
    if not copy.is_file():
        with cache.locked(entry):
            if not copy.is_file():
                log.info("Copying %s to %s, from where its windows are read.", file, cache.folder)
                _write(cache, copy, size, read)
                for outdated in set(cache.folder.glob(f"{entry}-*.npy")) - {copy}:
                    cache.discard(outdated.name)
    return np.moveaxis(np.array(np.load(copy, mmap_mode="r")[box]), -1, 0)


def _write(cache: Cache, copy: Path, size: tuple[int, int], read: Callable[[Box], np.ndarray]) -> None:
    width, height = size
    step = math.ceil(_BLOCK_PIXELS / width)
    first = read(Box(slice(0, 1), slice(0, width)))
    header = {"descr": first.dtype.str, "fortran_order": False, "shape": (height, width, len(first))}
    try:
        if not cache.has_room_for(height * first.nbytes):
            raise OSError(errno.ENOSPC, f"there is no room for {height * first.nbytes / 1e9:.1f} GB")
        with replacing(copy, private=True) as file:
            np.lib.format.write_array_header_1_0(file, header)
            for top in range(0, height, step):
                rows = read(Box(slice(top, min(height, top + step)), slice(0, width)))
                file.write(np.ascontiguousarray(np.moveaxis(rows, 0, -1)).data)
    except OSError as error:
        raise CopyError(cache.complaint(error)) from error
