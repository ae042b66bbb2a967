"""Listing the files below a folder. A long listing is kept in the cache, so that ImageNet is walked only once."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from dclfw.base.errors import UserError
from dclfw.base.ledger import LEDGER, Ledger
from dclfw.data.files import formats
from dclfw.data.files.listing_cache import cached, packed, unpacked
from dclfw.storage.cache import Arrays, cache_dir

OWN_MARK = ".dclfw"
"""The file that marks a folder as written by dclfw."""

# The reasons for which a folder or a link is not looked into. Cached listings have them as keys.
OWN = "runs and exports"
CLOSED = "folders that cannot be listed"
DANGLING = "links that lead nowhere"
_UNREAD_REASONS = (OWN, CLOSED, DANGLING)

_COMPRESSED = ("gz", "bz2", "xz", "zst")
_MOST_NAMED_REASONS = 5
WORTH_KEEPING = 10_000  # files


class Listing(NamedTuple):
    """All that is below a folder, but for hidden files. Paths are relative, and a subfolder's path ends in a slash."""

    folders: dict[str, list[str]]
    """The sorted names of the images and shards in each subfolder that has any."""
    others: list[str]
    """The files of other formats."""
    unread: dict[str, list[str]]
    """The folders and links that were not looked into, and the pictures that dclfw wrote, by the reason."""

    def files(self) -> list[str]:
        """Return the paths of the images and shards, sorted."""
        return sorted(paths_of(self.folders))


def paths_in(folder: str, names: Collection[str]) -> list[str]:
    """Put ``folder`` before each name. Joining and splitting takes half the time of a loop."""
    if not names:
        return []
    return (folder + f"\0{folder}".join(names)).split("\0")


def paths_of(folders: Mapping[str, Collection[str]]) -> list[str]:
    """Return the path of every file, given the names of the files in each folder."""
    paths = []
    for folder, names in folders.items():
        paths += paths_in(folder, names)
    return paths


def survey(folder: Path) -> Listing:
    """List a folder at any depth."""

    def walk() -> tuple[Arrays, list[str]]:
        with tqdm(desc="Listing", unit=" files", delay=2, leave=False) as progress:
            walker = _Walker(progress.update)
            walker.add(os.fspath(folder.absolute()), "", avoided=frozenset([os.path.realpath(cache_dir())]))
        is_worth_keeping = progress.n >= WORTH_KEEPING
        return _to_arrays(walker.listing), walker.watched if is_worth_keeping else []

    return _from_arrays(cached(f"survey {folder.absolute()} {sorted(formats.LISTED)}", walk))


def mark_own(folder: Path) -> None:
    """Keep a folder that dclfw writes into out of all listings, unless the user's files are there already."""
    if all(_is_hidden(path.name) for path in folder.iterdir()):
        (folder / OWN_MARK).touch()


def list_images(folder: Path) -> list[str]:
    """Return the sorted paths of the images at any depth, relative to ``folder``. There must be an image."""
    return images_among(survey(folder).files(), folder)


def images_among(names: Sequence[str], folder: Path, left_out: Mapping[str, list[str]] | None = None) -> list[str]:
    """Return those of a folder's files that are no shards. There must be such a file."""
    images = [name for name in names if not formats.is_shard(name)]
    if not images:
        raise no_images_error(folder, left_out or {})
    return images


def no_images_error(folder: Path, left_out: Mapping[str, list[str]]) -> UserError:
    """Return the error for a folder without images, which says what was looked for and what was left out."""
    message = (
        f"There are no images in {folder}. Looked for {', '.join(sorted(formats.IMAGES))}, and for uncompressed "
        f"{formats.SHARD} shards."
    )
    if left_out:
        counts = [f"{len(paths)} {reason}" for reason, paths in left_out.items()]
        message += f" Left out: {', '.join(counts[:_MOST_NAMED_REASONS])}."
    return UserError(message)


def unused(folder: Path, used: Collection[str], reason: str) -> dict[str, list[str]]:
    """Return all that is left out below a folder, by the reason.

    Args:
        folder: The folder. The returned paths start with its name.
        used: The images that are used, by their paths from the folder, with or without their endings.
        reason: Why any other image is left out.
    """
    listing = survey(folder)
    spare = [name for name in listing.files() if name not in used and name.rpartition(".")[0] not in used]
    left_out = {reason: spare, **by_format(listing.others), **listing.unread}
    return {cause: paths_in(f"{folder.name}/", names) for cause, names in left_out.items() if names}


def by_format(names: Iterable[str]) -> Mapping[str, list[str]]:
    """Group the files that are not read by their extensions, with the commonest extension first."""
    groups = defaultdict(list)
    for name in names:
        groups[_format_of(name)].append(name)
    return dict(sorted(groups.items(), key=lambda item: -len(item[1])))


def _format_of(path: str) -> str:
    """Return what a file's kind is called in a message, such as ".dcm files" or ".nii.gz files"."""
    _, *extensions = path.rpartition("/")[2].lower().split(".")
    if not extensions:
        return "files without an extension"
    count = 2 if extensions[-1] in _COMPRESSED else 1
    return f".{'.'.join(extensions[-count:])} files"


def _is_hidden(name: str) -> bool:
    return name[0] == "."


def _to_arrays(listing: Listing) -> Arrays:
    """Return a listing in the form that the cache keeps."""
    return {
        "folders": packed([f"/{folder}" for folder in listing.folders]),  # or else the root alone would pack to nothing
        "others": packed(sorted(listing.others)),
        "names": packed(["/".join(names) for names in listing.folders.values()]),
        **{reason: packed(sorted(paths)) for reason, paths in listing.unread.items()},
    }


def _from_arrays(arrays: Arrays) -> Listing:
    """Return the listing that :func:`_to_arrays` was given, with its folders sorted."""
    folders = {}
    for folder, names in sorted(zip(unpacked(arrays["folders"]), unpacked(arrays["names"]), strict=True)):
        folders[folder.removeprefix("/")] = names.split("/")
    unread = {reason: unpacked(arrays[reason]) for reason in _UNREAD_REASONS if len(arrays[reason])}
    return Listing(folders, unpacked(arrays["others"]), unread)


class _Walker:
    """Builds a listing folder by folder.

    Args:
        on_progress: Is called with the number of entries in each folder.
    """

    def __init__(self, on_progress: Callable[[int], object]) -> None:
        self._on_progress = on_progress
        self.listing = Listing({}, [], {reason: [] for reason in _UNREAD_REASONS})
        self._written: set[str] = set()
        self.watched: list[str] = []
        """The folders and links whose change would outdate the listing."""

    def add(self, folder: str, prefix: str, avoided: frozenset[str]) -> None:
        """Add a folder and all that is below it.

        Args:
            folder: The folder's absolute path.
            prefix: The folder's path in the listing, which is empty for the root.
            avoided: The real paths of dclfw's cache and of the folders above, to which a loop of links would lead.
        """
        is_root = not prefix
        real_path = os.path.realpath(folder)
        if real_path in avoided and not is_root:
            return
        self.watched.append(folder)
        try:
            entries = list(os.scandir(folder))
        except OSError as error:
            if is_root:
                raise UserError(f"Cannot list {folder}: {error.strerror}.") from error
            self.listing.unread[CLOSED].append(prefix)
            return
        images, others, subfolders = self._sort_entries(entries, prefix)
        if OWN_MARK in others and not is_root:
            self.listing.unread[OWN].append(prefix)
            return
        if LEDGER in others:
            self.watched.append(os.fspath(Path(folder, LEDGER)))
            self._written.update(prefix + name for name in Ledger(Path(folder)).names())
        if self._written:
            self.listing.unread[OWN] += [prefix + name for name in images if prefix + name in self._written]
            images = [name for name in images if prefix + name not in self._written]
        if images:
            self.listing.folders[prefix] = sorted(images)
        self.listing.others.extend(prefix + name for name in others if not _is_hidden(name))
        self._on_progress(len(entries))
        for subfolder in subfolders:
            if subfolder.name == "wandb":
                self.listing.unread[OWN].append(f"{prefix}wandb/")
            else:
                self.add(subfolder.path, f"{prefix}{subfolder.name}/", avoided | {real_path})

    def _sort_entries(self, entries: list[os.DirEntry], prefix: str) -> tuple[list[str], list[str], list[os.DirEntry]]:
        """Return a folder's images and shards, its other files and its subfolders. Record its dangling links."""
        images = []
        others = []
        subfolders = []
        for entry in entries:
            name = entry.name
            if entry.is_symlink() and not os.path.exists(entry):  # noqa: PTH110
                self.watched.append(entry.path)
                if not _is_hidden(name):
                    self.listing.unread[DANGLING].append(prefix + name)
            elif entry.is_dir():
                if not _is_hidden(name) and name != "__MACOSX":
                    subfolders.append(entry)
            elif formats.is_listed(name) and not _is_hidden(name):
                images.append(name)
            else:
                others.append(name)
        return images, others, subfolders
