"""How well the path of a file, such as a depth map, fits the path of an image."""

# Paths are text here, because a set may have millions.
# ruff: noqa: PTH119, PTH120

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path

from dclfw.data.discovery import words
from dclfw.data.discovery.stems import stem_of
from dclfw.data.files import formats

_SEPARATORS = "_-. "
_FEWEST_INDEXED = 8
_MOST_FOLDERS = 2**14  # whose splits are remembered


class Namesakes:
    """Paths of one name, indexed by their folders' names, so that those near another are found without the rest."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self._paths: dict[str, None] = {}
        self._by_folder: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            self.add(path)

    def __len__(self) -> int:
        return len(self._paths)

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __contains__(self, path: str) -> bool:
        return path in self._paths

    def add(self, path: str) -> None:
        """Add a path that is not among them yet."""
        self._paths[path] = None
        if len(self) >= _FEWEST_INDEXED:
            for own in self._paths if len(self) == _FEWEST_INDEXED else (path,):
                for name in set(folders_of(own)):
                    self._by_folder[name].append(own)

    def sharing(self, other: str, count: int) -> list[str]:
        """Return some of the paths, among which are all that share ``count`` folder names with another."""
        if len(self) < _FEWEST_INDEXED or count < 1:
            return list(self)
        holders = sorted((self._by_folder.get(name, []) for name in set(folders_of(other))), key=len)
        # Such a path cannot lack all of the rarest names.
        return list(dict.fromkeys(chain.from_iterable(holders[: len(holders) - count + 1])))

    def nearest(self, other: str, is_allowed: Callable[[str], bool]) -> list[str]:
        """Return the allowed paths that share the most folder names with another."""
        for count in range(len(set(folders_of(other))) if len(self) >= _FEWEST_INDEXED else 0, -1, -1):
            near = [path for path in self.sharing(other, count) if folder_likeness(other, path)[0] >= count]
            if allowed := list(filter(is_allowed, near)):
                return allowed
        return []


class FolderTree:
    """The folders of some files, which may be named after the folders of the images that the files are for."""

    def __init__(self, files: Iterable[str]) -> None:
        self._names_in: dict[Path, set[str]] = defaultdict(set)
        for innermost in map(Path, set(map(os.path.dirname, files))):
            for folder in (innermost, *innermost.parents[:-1]):
                self._names_in[folder.parent].add(folder.name.casefold())

    def for_other_images(self, file_folder: Path, image_folder: Path, image_folders: set[str]) -> Path | None:
        """Return the folder on a file's path that is for the images of another folder than this one, if there is any.

        Such a folder is one of several, and the image's path lacks its name. Either one of the several has a name of
        the set's ``image_folders``, or a folder outside the set and near the image has this one's name.
        """
        own = set(folders_of(f"{image_folder}/"))
        for folder in (file_folder, *file_folder.parents[:-1]):
            names = self._names_in[folder.parent]
            if len(names) == 1 or folder.name.casefold() in own or not words.unknown(words.words_of(folder.name)):
                continue
            namesakes = (above / folder.name for above in image_folder.parents if above != folder.parent)
            if not names.isdisjoint(image_folders) or any(map(os.path.isdir, namesakes)):
                return folder
        return None


def name_likeness(image: str, file: str) -> tuple[int, bool]:
    """Return how plainly a file's name has the image's extension, and whether it has its name in the same case."""
    name, file_name = os.path.basename(image), os.path.basename(file)
    if file_name.casefold() == name.casefold():
        extension = 1
    else:
        extension = 2 if file_name.casefold().startswith(name.casefold()) else 0
    return extension, file_name.startswith(stem_of(name))


def key_of(path: str) -> str:
    """Return a file's name in lowercase and without its extensions. A map of x.jpg is often saved as x.jpg.npy."""
    stem = stem_of(os.path.basename(path).casefold())
    return stem_of(stem) if stem[stem.rfind(".") :] in formats.IMAGES else stem


def by_key(files: Iterable[str], image_keys: set[str]) -> dict[str, list[str]]:
    """Return the files by their keys, from which an ending such as _depth is cut if no image has a file otherwise."""
    keys = {file: key_of(file) for file in files}
    ending = _further_ending(list(keys.values()), image_keys) if image_keys.isdisjoint(keys.values()) else ""
    files_by_key = defaultdict(list)
    for file, key in keys.items():
        files_by_key[key.removesuffix(ending)].append(file)
    return files_by_key


def _further_ending(keys: Sequence[str], image_keys: set[str]) -> str:
    """Return the longest ending of all keys that starts with a separator, and without which a key is an image's."""
    common = os.path.commonprefix([key[::-1] for key in keys])[::-1]  # noqa: RUF071
    for start, character in enumerate(common):
        ending = common[start:]
        if character in _SEPARATORS and any(key.removesuffix(ending) in image_keys for key in keys):
            return ending
    return ""


def folder_likeness(image: str, file: str) -> tuple[int, int]:
    """Return how many folder names two paths share, and how many of their innermost folders are the same."""
    image_folders = folders_of(image)
    file_folders = folders_of(file)
    innermost = os.path.commonprefix([image_folders, file_folders])  # noqa: RUF071
    return len(set(image_folders) & set(file_folders)), len(innermost)


def folders_of(path: str) -> list[str]:
    """Return the names of the folders that a file is in, in lowercase and from the innermost."""
    *folders, _ = path.casefold().split("/")
    return folders[::-1]


def split_of(path: str) -> str | None:
    """Return the split of the innermost folder on a file's path that is plainly named for one."""
    return _split_of_folder(os.path.dirname(path))


@lru_cache(_MOST_FOLDERS)
def _split_of_folder(folder: str) -> str | None:
    for name in reversed(folder.split("/")):
        name_words = words.words_of(name)
        split = words.split_of(name_words)
        if split is not None and words.is_plain(name_words):
            return split
    return None
