"""Keeping the listing of a folder or a shard in the cache, until one of the paths that it describes changes."""

import os
import time
from collections.abc import Callable

import numpy as np

from dclfw.storage.cache import CACHE_VERSION, Arrays, Cache, digest

_CLOCK_TICK = 2 * 10**9  # nanoseconds within which a second change may leave a folder's time as it was


def cached(key: str, compute: Callable[[], tuple[Arrays, list[str]]]) -> Arrays:
    """Return the arrays of a listing, from the cache if they still hold.

    Args:
        key: What is listed.
        compute: Gives the arrays, and the paths whose change outdates them. With no paths, nothing is kept.
    """
    started = time.time_ns()

    def compute_with_states() -> Arrays:
        arrays, paths = compute()
        return {"paths": packed(paths), "states": _states(paths), **arrays}

    def is_lasting(entry: Arrays) -> bool:
        if not len(entry["states"]):
            return False
        latest_change = entry["states"][:, 0].max()
        return latest_change < started - _CLOCK_TICK

    name = digest([f"{CACHE_VERSION} {key}"])
    return Cache("listings").fetch(f"{name}.npz", compute_with_states, _is_current, is_lasting)


def packed(names: list[str]) -> np.ndarray:
    """Return names as one array of bytes."""
    return np.frombuffer(os.fsencode("\0".join(names)), np.uint8)


def unpacked(array: np.ndarray) -> list[str]:
    """Return the names that :func:`packed` was given."""
    return os.fsdecode(array.tobytes()).split("\0") if len(array) else []


def _is_current(entry: Arrays) -> bool:
    if "paths" not in entry or "states" not in entry:  # a damaged entry
        return False
    return np.array_equal(_states(unpacked(entry["paths"])), entry["states"])


def _states(paths: list[str]) -> np.ndarray:
    """Return a row for each path, with its time of change, its size and its mode. A path that is gone has zeros."""

    def state(path: str) -> tuple[int, int, int]:
        try:
            status = os.stat(path)  # noqa: PTH116
        except OSError:
            return 0, 0, 0
        return status.st_mtime_ns, status.st_size, status.st_mode

    return np.array([state(path) for path in paths])
