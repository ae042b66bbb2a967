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
from dclfw.data.files import parts
from dclfw.data.files.source import FileSource, Paths
from dclfw.data.layouts.companion_names import (
    FolderTree,
    Namesakes,
    by_key,
    folder_likeness,
    folders_of,
    key_of,
    name_likeness,
    split_of,
)
from dclfw.data.related.copies import show_the_same
from dclfw.data.source import ImageSource

_SURE_MASK_WORDS = frozenset({"mask", "masks", "label", "labels", "annotation", "annotations", "gt", "ann", "truth"})


class Companions:
    """The files that a flag names, of which each image has one.

    Args:
        text: A folder or a pattern, from the working directory or else from ``root``.
        root: The images' folder.
        flag: The flag, for messages.
    """

    def __init__(self, text: str, root: Path, flag: str) -> None:
        self._text = text
        self._root = root
        self._starts = [Path() if _holds(Path(), Path(text).expanduser()) else root]
        self.flag = flag
        self._monitor_root: Path | None = None
        self._images_by_key: dict[str, Namesakes] = defaultdict(Namesakes)
        self._only_monitored: set[str] = set()

    def also_for(self, monitor_root: Path) -> None:
        """Have a path from the root name the files at the same path from a second folder of images too."""
        self._monitor_root = monitor_root
        path = Path(self._text).expanduser()
        is_from_the_root = not _holds(Path(), path) or os.path.abspath(self._root) == os.path.abspath("")
        if is_from_the_root and not path.is_absolute() and _holds(monitor_root, path):
            self._starts.append(monitor_root)

    def know(self, sources: Iterable[FileSource], are_monitored: bool = False) -> None:
        """Learn of images that the files may be for, whether they are used or not. The root's come first."""
        for source in sources:
            for image in _paths_of(source):
                namesakes = self._images_by_key[key_of(image)]
                if image not in namesakes:
                    namesakes.add(image)
                    if are_monitored:
                        self._only_monitored.add(image)

    @property
    def folders(self) -> list[Path]:
        """The files' folders, unless they are named by a pattern."""
        paths = [Path(os.path.abspath(start / Path(self._text).expanduser())) for start in self._starts]
        return [path for path in paths if path.is_dir()]

    @cached_property
    def files(self) -> list[str]:
        """The files' absolute paths."""
        files = []
        for start in map(os.path.abspath, self._starts):
            names = list_named(Path(start), self._text, self.flag).listing.files()
            files += [os.path.normpath(os.path.join(start, name)) for name in names]
        return list(dict.fromkeys(files))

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
        taken whose folders are most like the image's. It is refused if it fits another known image as well.
        """
        if not isinstance(source, FileSource) or not source.is_in_files:
            raise UserError(f"{self.flag} finds files by their images' names, so it needs images that are files.")
        self.know([source])
        images = list(dict.fromkeys(_paths_of(source)))
        found = by_key(self.files if files is None else files, {key_of(image) for image in images})
        files_by_key = {key: Namesakes(own) for key, own in found.items()}
        chosen = []
        lacking = []
        for image in images:
            file = self._choose(image, files_by_key.get(key_of(image), Namesakes()))
            if file is None:
                lacking.append(image)
            else:
                self._check_owner(file, image)
                chosen.append(file)
        if lacking:
            raise UserError(
                f"{self.flag} {self._text} has no file for {len(lacking)} of {len(images)} images, such as "
                f"{lacking[0]}. Each needs one with its own name and split.{self._hint_for(lacking[0])}"
            )
        self._check_folders(images, chosen)
        return Paths(map(dict(zip(images, chosen, strict=True)).__getitem__, _paths_of(source)))

    def _choose(self, image: str, candidates: Namesakes) -> str | None:
        """Return the candidate of the image's split whose folders are most like the image's."""
        split = split_of(image)
        possible = candidates.nearest(image, lambda file: file != image and self._may_be_in(split, file))
        likeness = {file: self._likeness(image, file) for file in possible}
        if not likeness:
            return None
        most = max(likeness.values())
        best = [file for file in likeness if likeness[file] == most]
        if len(best) > 1:
            raise UserError(f"{self.flag}: both {best[0]} and {best[1]} could be for {image}. Name only one's folder.")
        return best[0]

    def _likeness(self, image: str, file: str) -> tuple[int, ...]:
        """Return a key that is larger the better a file fits an image. Only namesakes are told apart by spelling."""
        has_namesake = len(self._images_by_key[key_of(image)]) > 1
        return *folder_likeness(image, file), *(name_likeness(image, file) if has_namesake else ())

    def _check_owner(self, file: str, image: str) -> None:
        """Refuse a file that fits another image as well. Only one picture in two formats may share a file."""
        likeness = self._likeness(image, file)
        for other in self._images_by_key[key_of(image)].sharing(file, likeness[0]):
            if other in (image, file) or self._likeness(other, file) < likeness:
                continue
            if not self._may_be_in(split_of(other), file) or os.path.realpath(other) == os.path.realpath(image):
                continue
            if stem_of(other) == stem_of(image) and show_the_same(Path(other), Path(image)):
                continue
            first, second = sorted((image, other))
            remedy = "in folders that are named like the images'"
            if stem_of(other) == stem_of(image):
                remedy = f"named like {os.path.basename(image)}{Path(file).suffix}"
            raise UserError(
                f"{self.flag}: {file} could be for {first} or for {second}. Give each its own file, {remedy}."
                f"{self._hint_for(image)}"
            )
        if image in self._only_monitored and self._is_the_roots(file):
            raise UserError(
                f"{self.flag}: {file} lies with the images of {self._root}, so it is not taken for {image}."
                f"{self._hint_for(image)}"
            )

    def _check_folders(self, images: Sequence[str], chosen: Sequence[str]) -> None:
        """Refuse a file whose folder is for other images, which need not be in the set."""
        tree = FolderTree(self.files)
        folders = {os.path.dirname(image) for namesakes in self._images_by_key.values() for image in namesakes}
        names = {name for folder in folders for name in folders_of(f"{folder}/")}
        examples = {tuple(map(os.path.dirname, pair)): pair for pair in zip(images, chosen, strict=True)}
        for image, file in examples.values():
            if folder := tree.for_other_images(Path(file).parent, Path(image).parent, names):
                raise UserError(
                    f"{self.flag}: {file} is for an image in a folder called {folder.name}, so it is not taken for "
                    f"{image}. Give that image a file in a folder that is named like its own."
                )

    def _is_the_roots(self, file: str) -> bool:
        """Tell whether a file lies nearer to the root than to the second folder, and is in no folder of that name."""
        assert self._monitor_root is not None
        root, second = os.path.abspath(self._root), os.path.abspath(self._monitor_root)
        if os.path.basename(second).casefold() in set(folders_of(file)) - set(folders_of(f"{root}/")):
            return False
        return len(os.path.commonpath([file, root])) > len(os.path.commonpath([file, second]))

    def _hint_for(self, image: str) -> str:
        if image not in self._only_monitored:
            return ""
        return (
            " The images of --data.monitor_root need files of their own: keep a folder of the same name in both roots, "
            f"and give {self.flag} only that name."
        )

    def _may_be_in(self, split: str | None, file: str) -> bool:
        return split is None or split_of(file) in (split, None) or not self._are_divided_by_split

    @cached_property
    def _are_divided_by_split(self) -> bool:
        folders = set(map(os.path.dirname, self.files))
        return len({split_of(f"{folder}/") for folder in folders}) > 1


def _holds(folder: Path, path: Path) -> bool:
    """Tell whether a path from a folder is a folder, or a pattern that fits any file."""
    return (folder / path).is_dir() or ("*" in str(path) and any(glob.iglob(str(path), root_dir=folder)))


def _paths_of(source: FileSource) -> list[str]:
    return [os.path.abspath(parts.file_of(source.path(index))) for index in range(len(source))]


def _is_for_masks(folder_name: str) -> bool:
    return words.only_names_masks(folder_name) and words.has_any(words.words_of(folder_name), _SURE_MASK_WORDS)
