"""The files below a folder. A long listing is kept on disk, so that ImageNet is walked only once."""

import hashlib
import os
import re
import time
import zipfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import chain, starmap
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np
from tqdm import tqdm

from dclfw.base.errors import UserError, log
from dclfw.base.files import replacing
from dclfw.data.files import decode
from dclfw.storage.cache import CACHE_VERSION, cache_dir

SHARD = ".tar"
OWN_MARK = ".dclfw"
"""The file that marks a folder as written by dclfw."""

OWN, CLOSED, DANGLING = "runs and exports", "folders that cannot be listed", "links that lead nowhere"
READ = decode.EXTENSIONS | {SHARD}
_OWN_FILES = re.compile(r"(linear|knn|detection)_results\.json|(results|metrics|figure3)\.csv")
_OWN_PICTURES = re.compile(r"((linear|knn|detection)_predictions|inspect|sweep|figure[23]|contact_sheet)\.png")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_NAMED = 5
_WORTH_KEEPING = 10_000  # files
_CLOCK_TICK = 2 * 10**9  # nanoseconds within which a second change may leave a folder's time as it was

Arrays = Mapping[str, np.ndarray]


class Listing(NamedTuple):
    """All that is below a folder, but for hidden files. Paths are relative to it, and a subfolder's ends in a slash."""

    folders: dict[str, list[str]]
    """The sorted names of the images and shards in each subfolder that has any."""
    others: list[str]
    """The files of other formats."""
    unread: dict[str, list[str]]
    """The folders and links that were not looked into, by the reason."""

    def files(self) -> list[str]:
        """Return the images and shards, sorted."""
        return sorted(chain.from_iterable(starmap(paths_in, self.folders.items())))


def paths_in(folder: str, names: Sequence[str]) -> list[str]:
    """Put ``folder`` before each name, in half the time of a loop."""
    return (folder + f"\0{folder}".join(names)).split("\0") if names else []


def survey(folder: Path) -> Listing:
    """List a folder at any depth."""

    def walk() -> tuple[Arrays, list[str]]:
        found, watched = Listing({}, [], {OWN: [], CLOSED: [], DANGLING: []}), list[str]()
        with tqdm(desc="Listing", unit=" files", delay=2, leave=False) as progress:
            for count in _walk(
                os.fspath(folder.absolute()), "", frozenset([os.path.realpath(cache_dir())]), found, watched
            ):
                progress.update(count)
        arrays = {"folders": packed([f"/{name}" for name in found.folders]), "others": packed(sorted(found.others))}
        arrays["names"] = packed(["/".join(names) for names in found.folders.values()])
        arrays |= {reason: packed(sorted(paths)) for reason, paths in found.unread.items()}
        return arrays, watched if progress.n >= _WORTH_KEEPING else []

    kept = cached(f"survey {folder.absolute()} {sorted(READ)}", walk)
    pairs = sorted(zip(unpacked(kept["folders"]), unpacked(kept["names"]), strict=True))
    unread = {reason: unpacked(kept[reason]) for reason in (OWN, CLOSED, DANGLING) if len(kept[reason])}
    return Listing({name[1:]: names.split("/") for name, names in pairs}, unpacked(kept["others"]), unread)


def mark_own(folder: Path) -> None:
    """Keep a folder that dclfw writes into out of all listings, unless the user's files are there already."""
    if all(path.name.startswith(".") for path in folder.iterdir()):
        (folder / OWN_MARK).touch()


def list_files(folder: Path) -> list[str]:
    """Return the images and shards at any depth, relative to ``folder`` and sorted."""
    return survey(folder).files()


def list_images(folder: Path) -> list[str]:
    """The images of :func:`list_files`, of which there must be some."""
    return images_among(list_files(folder), folder)


def images_among(names: list[str], folder: Path, left_out: Mapping[str, list[str]] | None = None) -> list[str]:
    if images := [name for name in names if not is_shard(name)]:
        return images
    found = ", ".join(f"{len(paths)} {reason}" for reason, paths in list((left_out or {}).items())[:_NAMED])
    raise UserError(
        f"There are no images in {folder}. Looked for {', '.join(sorted(decode.EXTENSIONS))}, and for uncompressed "
        f"{SHARD} shards." + f" Left out: {found}." * bool(found)
    )


def unused(folder: Path, used: Collection[str], reason: str) -> dict[str, list[str]]:
    """Return what is left out below ``folder``. An image is, for ``reason``, unless its path or stem is ``used``."""
    listing = survey(folder)
    spare = [name for name in listing.files() if name not in used and name.rpartition(".")[0] not in used]
    found = {reason: spare, **by_format(listing.others), **listing.unread}
    return {own: [f"{folder.name}/{name}" for name in names] for own, names in found.items() if names}


def by_format(names: Iterable[str]) -> Mapping[str, list[str]]:
    """Group the files that are not read by their extensions, the most common first."""
    groups = defaultdict(list)
    for name in names:
        stem, dot, suffix = name.rpartition("/")[2].lower().rpartition(".")
        inner = f".{stem.rpartition('.')[2]}" if dot + suffix in _COMPRESSED and "." in stem else ""
        groups[f"{inner}.{suffix} files" if dot else "files without an extension"].append(name)
    return dict(sorted(groups.items(), key=lambda item: -len(item[1])))


def is_shard(name: str) -> bool:
    return name[-len(SHARD) :].lower() == SHARD


def cached(key: str, compute: Callable[[], tuple[Arrays, list[str]]]) -> Arrays:
    """The arrays of ``compute``, which also names the paths that they hold for until those change.

    With no paths, nothing is kept. Processes that share the cache wait for the first one's result.
    """
    path = cache_dir() / "listings" / f"{hashlib.sha256(os.fsencode(f'{CACHE_VERSION} {key}')).hexdigest()[:32]}.npz"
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
    def state(path: str) -> tuple[int, int, int]:
        try:
            status = os.stat(path)  # noqa: PTH116
        except OSError:
            return 0, 0, 0
        return status.st_mtime_ns, status.st_size, status.st_mode

    return np.array([state(path) for path in paths])


def _walk(folder: str, prefix: str, ancestors: frozenset[str], found: Listing, watched: list[str]) -> Iterator[int]:
    """Add a folder to ``found``, and to ``watched`` all whose change would outdate it. Yield the counts of files."""
    real = os.path.realpath(folder)
    if real in ancestors and prefix:  # a loop of links, or dclfw's cache
        return
    watched.append(folder)
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        if not prefix:
            raise UserError(f"Cannot list {folder}: {error.strerror}.") from error
        found.unread[CLOSED].append(prefix)
        return
    names, others, below = [], [], []
    for entry in entries:
        name = entry.name
        if entry.is_symlink() and not os.path.exists(entry):  # noqa: PTH110
            watched.append(entry.path)
            found.unread[DANGLING] += [prefix + name] * (name[0] != ".")
        elif entry.is_dir():
            below += [entry] * (name[0] != "." and name != "__MACOSX")
        elif name[name.rfind(".") :].lower() in READ and name[0] != ".":
            names.append(name)
        else:
            others.append(name)
    if OWN_MARK in others and prefix:
        found.unread[OWN].append(prefix)
        return
    # The first release left no mark, and a run may have been written into its images' folder.
    if any(map(_OWN_FILES.fullmatch, others)) or (len(names) == 1 and _OWN_PICTURES.fullmatch(names[0])):
        found.unread[OWN] += [prefix + name for name in names if _OWN_PICTURES.fullmatch(name)]
        names = [name for name in names if not _OWN_PICTURES.fullmatch(name)]
    if names:
        found.folders[prefix] = sorted(names)
    found.others.extend(prefix + name for name in others if name[0] != ".")
    yield len(entries)
    for entry in below:
        if entry.name == "wandb":
            found.unread[OWN].append(f"{prefix}wandb/")
        else:
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real}, found, watched)
