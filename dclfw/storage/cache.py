"""The one cache, for all that dclfw can compute again. Each kind of entry has a folder in it, and the same rules hold.

- The caller makes an entry's name from ``CACHE_VERSION`` and from all that the value depends on.
- An entry is written whole or not at all. One that is damaged is computed again.
- Processes that want the same entry wait for the first to compute it.
- A cache that is full or read-only costs time, and a warning says so once. Only the frames of videos, the
  pictures in Parquet files and rasters that are compressed in strips are read from a copy there, and need it.
- Entries are deleted only by :meth:`Cache.reserve`, and never while a live process has reserved them.
"""

import hashlib
import math
import os
import shutil
import uuid
import weakref
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import filelock
import numpy as np
import safetensors.numpy

from dclfw.base.errors import log
from dclfw.base.files import replacing

CACHE_VERSION = 1
"""Raise it only if entries of the same name would now have other values. That discards every user's cache."""

Arrays = dict[str, np.ndarray]
Value = TypeVar("Value", np.ndarray, Arrays)

_DAMAGE = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, safetensors.SafetensorError)
_RESERVATIONS = ".reserved"
_MOST_SPARE_BYTES = 2 * 10**9  # a few checkpoints of a large model
_warned_of: set[Path] = set()


def cache_dir() -> Path:
    """Return the folder that holds the cache."""
    return Path(os.environ.get("DCLFW_CACHE") or "~/.cache/dclfw").expanduser()


def digest(parts: Iterable[str | bytes | memoryview]) -> str:
    """Return 32 hexadecimal digits that change with ``parts``, for an entry's name."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(os.fsencode(part) if isinstance(part, str) else part)
    return hashed.hexdigest()[:32]


class Cache:
    """The entries of one kind.

    An entry's name is its path within the folder. With the ending ``.npy`` it holds an array, and with ``.npz`` or
    ``.safetensors`` a dict of arrays.

    Args:
        kind: The name of the kind's folder in the cache.
        folder: Another folder, if the user has chosen one for this kind.
        compressed: Whether ``.npz`` entries are compressed.
    """

    def __init__(self, kind: str, folder: str | None = None, compressed: bool = False) -> None:
        self.folder = Path(folder).expanduser() if folder else cache_dir() / kind
        self._compressed = compressed

    def fetch(
        self,
        name: str,
        compute: Callable[[], Value],
        is_current: Callable[[Value], bool] | None = None,
        is_lasting: Callable[[Value], bool] | None = None,
    ) -> Value:
        """Return an entry's value. If the cache does not have it, compute it and keep it.

        Args:
            name: The entry.
            compute: Gives its value.
            is_current: Tells whether a kept value still holds, where the name cannot say so.
            is_lasting: Tells whether a computed value is worth keeping.
        """

        def kept() -> Any:
            value = self.read(name)
            if value is not None and is_current is not None and not is_current(value):
                return None
            return value

        if (value := kept()) is not None:
            return value
        with self.locked(name):
            value = kept()  # another process may have computed it in the meantime
            if value is None:
                value = compute()
                if is_lasting is None or is_lasting(value):
                    self.write(name, value)
        self.discard(f"{name}.lock")  # whoever still waits for that lock will find the entry
        return value

    def has(self, name: str) -> bool:
        """Tell whether an entry has a file, without reading it."""
        return os.path.isfile(self.folder / name)  # noqa: PTH113 (pathlib raises if the folder is closed)

    def read(self, name: str) -> Any:
        """Return an entry's value, or None if it is absent or damaged."""
        path = self.folder / name
        try:
            if path.suffix == ".npy":
                return np.load(path)
            if path.suffix == ".npz":
                with path.open("rb") as file:
                    return dict(np.lib.npyio.NpzFile(file))
            return safetensors.numpy.load_file(path)
        except _DAMAGE:
            return None

    def write(self, name: str, value: Any) -> bool:
        """Keep a value, and tell whether that was possible."""
        path = self.folder / name
        try:
            with replacing(path, private=True) as file:
                if path.suffix == ".npy":
                    np.save(file, value)
                elif path.suffix == ".npz":
                    save = np.savez_compressed if self._compressed else np.savez
                    save(file, **value)
                else:
                    file.write(safetensors.numpy.save(value))
        except OSError as error:
            if self.folder not in _warned_of:
                _warned_of.add(self.folder)
                log.warning("%s Until then, its entries are computed each time.", self.complaint(error))
            return False
        return True

    def has_room_for(self, size: int) -> bool:
        """Tell whether so many more bytes would still leave room on the disk, which a run's checkpoints may share."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            free = shutil.disk_usage(self.folder).free
        except OSError:  # writing tells what is wrong
            return True
        return size + min(size, _MOST_SPARE_BYTES) <= free

    def discard(self, name: str) -> None:
        """Delete an entry, if that is possible."""
        with suppress(OSError):
            (self.folder / name).unlink()

    def complaint(self, error: OSError) -> str:
        """Return the sentences that tell the user why the cache cannot be written, and what to do."""
        return f"Cannot write to {self.folder}: {error.strerror or error}. Set DCLFW_CACHE to another folder."

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Keep other processes from working on an entry. Without a lock to be had, they only repeat the work."""
        path = self.folder / f"{name}.lock"
        with ExitStack() as stack:
            with suppress(OSError, NotImplementedError):
                path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(path))
            yield

    def reserve(self, owner: object, names: Collection[str], entry_bytes: int, limit_bytes: float) -> None:
        """Make room for some ``.npy`` entries, and protect them from all processes for as long as ``owner`` exists.

        The oldest entries that nobody has reserved are deleted until the folder, with these, fits into the limit.
        """
        with suppress(OSError, NotImplementedError), self.locked(_RESERVATIONS):
            if limit_bytes < math.inf:
                self._evict(names, entry_bytes, limit_bytes)  # first, because on a full disk nothing can be written
            self._add_reservation(owner, names)

    def _evict(self, wanted: Collection[str], entry_bytes: int, limit_bytes: float) -> None:
        wanted_paths = {self.folder / name for name in wanted}
        files = {path: path.stat() for path in self.folder.rglob("*.npy")}
        total = sum(status.st_size for status in files.values()) + entry_bytes * len(wanted_paths - files.keys())
        unused = files.keys() - wanted_paths - self._reserved()
        for path in sorted(unused, key=lambda path: files[path].st_mtime):
            if total <= limit_bytes:
                break
            path.unlink(missing_ok=True)
            total -= files[path].st_size

    def _add_reservation(self, owner: object, names: Collection[str]) -> None:
        """Write a list of entries, and lock it. The system lifts that lock however the process ends."""
        listing = self.folder / _RESERVATIONS / f"{uuid.uuid4().hex}.txt"
        listing.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(listing.with_suffix(".lock"), thread_local=False)
        lock.acquire()
        weakref.finalize(owner, _release, lock, os.getpid())
        listing.write_text("\n".join(names), encoding="utf-8")

    def _reserved(self) -> set[Path]:
        """Return the entries on the lists that are still locked, and delete the other lists."""
        reserved: set[Path] = set()
        for listing in (self.folder / _RESERVATIONS).glob("*.txt"):
            lock_path = listing.with_suffix(".lock")
            try:
                with filelock.FileLock(lock_path, timeout=0):
                    listing.unlink()
                lock_path.unlink(missing_ok=True)
            except filelock.Timeout:
                reserved.update(self.folder / name for name in listing.read_text(encoding="utf-8").splitlines())
        return reserved


def _release(lock: filelock.BaseFileLock, process: int) -> None:
    if os.getpid() == process:  # a forked loader shares the lock, but does not own it
        lock.release()
