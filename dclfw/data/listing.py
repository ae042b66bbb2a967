"""The files below a folder. A long listing is kept on disk, so that ImageNet is walked only once."""

import hashlib
import os
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

import filelock
import numpy as np
from tqdm import tqdm

from dclfw.checkpoint import FORMAT
from dclfw.data import decode
from dclfw.errors import UserError, log
from dclfw.files import cache_dir, replacing

SHARD = ".tar"
_WORTH_KEEPING = 10_000  # files
_CLOCK_TICK = 2 * 10**9  # nanoseconds within which a second change may leave a folder's time as it was

Arrays = Mapping[str, np.ndarray]


def list_files(folder: Path) -> list[str]:
    """The images and shards at any depth, relative to ``folder`` and sorted. Hidden files are left out."""

    def walk() -> tuple[Arrays, list[str]]:
        folders: list[str] = []
        found = _walk(os.fspath(folder.absolute()), "", frozenset(), folders)
        names = sorted(tqdm(found, "Listing", unit=" files", delay=2, leave=False))
        return {"names": packed(names)}, folders if len(names) >= _WORTH_KEEPING else []

    return unpacked(cached(f"files {folder.absolute()} {sorted(decode.EXTENSIONS)}", walk)["names"])


def list_images(folder: Path) -> list[str]:
    """The images of :func:`list_files`, of which there must be some."""
    return images_among(list_files(folder), folder)


def images_among(names: list[str], folder: Path) -> list[str]:
    if images := [name for name in names if not is_shard(name)]:
        return images
    raise UserError(
        f"There are no images in {folder}. Looked for {', '.join(sorted(decode.EXTENSIONS))}, and for uncompressed "
        f"{SHARD} shards."
    )


def is_shard(name: str) -> bool:
    return name[-len(SHARD) :].lower() == SHARD


def cached(key: str, compute: Callable[[], tuple[Arrays, list[str]]]) -> Arrays:
    """The arrays of ``compute``, which also names the paths that they hold for until those change.

    With no paths, nothing is kept. Processes that share the cache wait for the first one's result.
    """
    path = cache_dir() / "listings" / f"{hashlib.sha256(os.fsencode(f'{FORMAT} {key}')).hexdigest()[:32]}.npz"
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # a cache that cannot be used only costs time
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(path.with_suffix(".lock")))
        with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(path) as kept:
            if np.array_equal(_states(unpacked(kept["paths"])), kept["states"]):
                return dict(kept)
        started = time.time_ns()
        arrays, paths = compute()
        try:
            if paths and (states := _states(paths))[:, 0].max() < started - _CLOCK_TICK:
                with replacing(path) as file:
                    np.savez(file, paths=packed(paths), states=states, **arrays)  # type: ignore[arg-type]
        except OSError as error:
            log.warning("Cannot keep the list of files in %s: %s. Set DCLFW_CACHE.", path.parent, error.strerror)
        return arrays


def packed(names: list[str]) -> np.ndarray:
    return np.frombuffer(os.fsencode("\0".join(names)), np.uint8)


def unpacked(array: np.ndarray) -> list[str]:
    return os.fsdecode(array.tobytes()).split("\0") if len(array) else []


def _states(paths: list[str]) -> np.ndarray:
    return np.array([(status.st_mtime_ns, status.st_size) for status in map(os.stat, paths)])


def _walk(folder: str, prefix: str, ancestors: frozenset[str], folders: list[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a loop of links
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}.") from error
    folders.append(folder)
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real}, folders)
        elif (suffix := entry.name[entry.name.rfind(".") :].lower()) in decode.EXTENSIONS or suffix == SHARD:
            yield prefix + entry.name
