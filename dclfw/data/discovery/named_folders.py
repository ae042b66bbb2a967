"""Listing the folders and patterns that the user names with a flag, such as ``--data.train_images``."""

import glob
import os
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from dclfw.base.errors import UserError
from dclfw.data.files.listing import Listing, paths_in, survey

Named = Mapping[tuple[str, str], str]
"""The folders or patterns that the user has named, by their split and "images" or "masks"."""

FLAGS = "--data.train_images, --data.train_masks, --data.val_images and --data.val_masks"


class NamedFolder(NamedTuple):
    """The files that one flag names."""

    base: str
    """The folder that holds them all, by its path from the root. For a folder outside the root, the absolute path."""
    listing: Listing
    """The files, by paths that start with the base."""


def list_named(root: Path, text: str, flag: str) -> NamedFolder:
    """List the folder, file or pattern that the user has given as ``text`` to a ``flag``, from the root."""
    path = root / Path(text).expanduser()
    is_file = os.path.isfile(path)  # noqa: PTH113
    is_pattern = is_file or (not _is_folder(path) and any(sign in text for sign in "*?["))
    folder = next(filter(_is_folder, path.parents)) if is_pattern else path
    if not _is_folder(folder):
        raise UserError(f"{flag} {text}: there is no folder {path}. Give its path from --data.root.")
    listing = survey(folder)
    pattern = path.relative_to(folder).as_posix()
    if is_file:
        pattern = glob.escape(pattern)
    base = _base_of(folder, root)
    folders = {}
    for subfolder, names in listing.folders.items():
        if is_pattern:
            names = [name for name in names if fnmatchcase(subfolder + name, pattern)]
        if names:
            folders[base + subfolder] = names
    others = [name for name in listing.others if not is_pattern or fnmatchcase(name, pattern)]
    has_shapes = flag.endswith("masks") and any(name.lower().endswith((".json", ".txt")) for name in others)
    if not folders and not has_shapes:
        raise UserError(f"{flag} {text}: there are no images in {path}.")
    unread = {reason: paths_in(base, paths) for reason, paths in listing.unread.items()}
    return NamedFolder(base, Listing(folders, paths_in(base, listing.others), unread))


def _base_of(folder: Path, root: Path) -> str:
    if folder == root:
        return ""
    path = folder.relative_to(root) if folder.is_relative_to(root) else folder.absolute()
    return f"{path.as_posix()}/"


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (pathlib raises if a folder on the way is closed)
