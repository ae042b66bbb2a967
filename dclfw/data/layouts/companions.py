"""Files that go with a set's images by name, such as depth maps or the pictures of another date."""

# Paths are text here, because a set may have millions, and because links are not to be resolved.
# ruff: noqa: PTH100, PTH118, PTH119, PTH120, PTH207

import glob
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from dclfw.base.errors import UserError
from dclfw.data.discovery import words
from dclfw.data.discovery.named_folders import list_named
from dclfw.data.discovery.stems import stem_of
from dclfw.data.files import formats
from dclfw.data.files.source import FileSource, Paths
from dclfw.data.source import ImageSource

_SURE_MASK_WORDS = frozenset({"mask", "masks", "label", "labels", "annotation", "annotations", "gt", "ann", "truth"})
_SEPARATORS = "_-. "


class Companions:
    """The files that a flag names, of which each image has one.

    Args:
        text: A folder or a pattern, from the working directory or else from ``root``.
        root: The images' folder.
        flag: The flag, for messages.
    """

    def __init__(self, text: str, root: Path, flag: str) -> None:
        path = Path(text).expanduser()
        is_in_working_directory = path.is_dir() or ("*" in text and any(glob.iglob(str(path))))
        self._text = text
        self._start = Path() if is_in_working_directory else root
        self.flag = flag
        self._image_by_file: dict[str, str] = {}

    @property
    def folder(self) -> Path | None:
        """The files' folder, unless they are named by a pattern."""
        path = Path(os.path.abspath(self._start / Path(self._text).expanduser()))
        return path if path.is_dir() else None

    @cached_property
    def files(self) -> list[str]:
        """The files' absolute paths."""
        start = os.path.abspath(self._start)
        names = list_named(Path(start), self._text, self.flag).listing.files()
        return [os.path.normpath(os.path.join(start, name)) for name in names]

    def below(self, root: Path) -> list[str]:
        """Return the files that the set at ``root`` must not take for images or masks, by their paths from there.

        Files in a folder that is plainly named for masks are not among them, so they stay the set's masks too.
        """
        start = os.path.join(os.path.abspath(root), "")
        inside = [path.removeprefix(start) for path in self.files if path.startswith(start)]
        folders = set(map(os.path.dirname, inside))
        mask_folders = {folder for folder in folders if any(map(_is_for_masks, folder.split("/")))}
        return [path for path in inside if os.path.dirname(path) not in mask_folders]

    def of(self, source: ImageSource, files: Sequence[str] | None = None) -> Paths:
        """Return the file of each of a source's images, from among ``files``, which by default are all.

        An image's file has the image's name, with any ending that all files share. Of several such files, the one is
        taken whose folders are most like the image's.
        """
        if not isinstance(source, FileSource) or not source.is_in_files:
            raise UserError(f"{self.flag} finds files by their images' names, so it needs images that are files.")
        images = [os.path.abspath(source.path(index)) for index in range(len(source))]
        files_by_key = _by_key(self.files if files is None else files, {_key(image) for image in images})
        chosen = []
        lacking = []
        for image in images:
            file = self._choose(image, files_by_key.get(_key(image), []))
            if file is None:
                lacking.append(image)
            else:
                self._claim(file, image)
                chosen.append(file)
        if lacking:
            raise UserError(
                f"{self.flag} {self._text} has no file for {len(lacking)} of {len(images)} images, such as "
                f"{lacking[0]}. Each needs one with its own name and split."
            )
        return Paths(chosen)

    def _choose(self, image: str, candidates: Sequence[str]) -> str | None:
        """Return the candidate of the image's split whose folders are most like the image's."""
        split = _split_of(image)
        likeness = {
            file: _folder_likeness(image, file) for file in candidates if file != image and self._may_be_in(split, file)
        }
        if not likeness:
            return None
        best = [file for file in likeness if likeness[file] == max(likeness.values())]
        if len(best) > 1:
            raise UserError(f"{self.flag}: both {best[0]} and {best[1]} could be for {image}. Name only one's folder.")
        return best[0]

    def _claim(self, file: str, image: str) -> None:
        """Refuse a file that another image has. Images that differ in their format alone may share one."""
        earlier = self._image_by_file.setdefault(file, image)
        if stem_of(earlier) != stem_of(image):
            raise UserError(
                f"{self.flag}: {file} could be for {earlier} or for {image}. Give each its own file, in folders that "
                "are named like the images'."
            )

    def _may_be_in(self, split: str | None, file: str) -> bool:
        return split is None or _split_of(file) in (split, None) or not self._are_divided_by_split

    @cached_property
    def _are_divided_by_split(self) -> bool:
        folders = set(map(os.path.dirname, self.files))
        return len({_split_of(f"{folder}/") for folder in folders}) > 1


def _key(path: str) -> str:
    """Return a file's name in lowercase and without its extensions. A map of x.jpg is often saved as x.jpg.npy."""
    stem = stem_of(os.path.basename(path).casefold())
    return stem_of(stem) if stem[stem.rfind(".") :] in formats.IMAGES else stem


def _by_key(files: Iterable[str], image_keys: set[str]) -> dict[str, list[str]]:
    """Return the files by their keys, from which an ending such as _depth is cut if no image has a file otherwise."""
    keys = {file: _key(file) for file in files}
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


def _folder_likeness(image: str, file: str) -> tuple[int, int]:
    """Return how many folder names two paths share, and how many of their innermost folders are the same."""
    image_folders = _folders_of(image)
    file_folders = _folders_of(file)
    innermost = os.path.commonprefix([image_folders, file_folders])  # noqa: RUF071
    return len(set(image_folders) & set(file_folders)), len(innermost)


def _folders_of(path: str) -> list[str]:
    """Return the names of the folders that a file is in, in lowercase and from the innermost."""
    *folders, _ = path.casefold().split("/")
    return folders[::-1]


def _split_of(path: str) -> str | None:
    """Return the split of the innermost folder on a file's path that is plainly named for one."""
    *folders, _ = path.split("/")
    for name in reversed(folders):
        name_words = words.words_of(name)
        split = words.split_of(name_words)
        if split is not None and words.is_plain(name_words):
            return split
    return None


def _is_for_masks(folder_name: str) -> bool:
    return words.only_names_masks(folder_name) and words.has_any(words.words_of(folder_name), _SURE_MASK_WORDS)
