"""Files that go with a set's images by name, such as depth maps or the pictures of another date."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from dclfw.base.errors import UserError
from dclfw.data.discovery import words
from dclfw.data.discovery.sorting import list_named
from dclfw.data.files import decode
from dclfw.data.files.source import FileSource, Paths
from dclfw.data.source import ImageSource

_LABELS = frozenset({"mask", "masks", "label", "labels", "annotation", "annotations", "gt", "ann", "truth"})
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
        is_here = path.is_dir() or ("*" in text and any(glob.iglob(str(path))))  # noqa: PTH207
        self._text, self._start, self.flag = text, Path() if is_here else root, flag
        self._owners: dict[str, str] = {}

    @property
    def folder(self) -> Path | None:
        """Their folder, unless they are named by a pattern."""
        path = Path(os.path.abspath(self._start / Path(self._text).expanduser()))  # noqa: PTH100
        return path if path.is_dir() else None

    @cached_property
    def files(self) -> list[str]:
        """Their absolute paths."""
        start = os.path.abspath(self._start)  # noqa: PTH100
        names = list_named(Path(start), self._text, self.flag)[1].files()
        return [os.path.normpath(os.path.join(start, name)) for name in names]  # noqa: PTH118

    def below(self, root: Path) -> list[str]:
        """Return those that are below ``root``, from there. A folder that is plainly named for masks stays one."""
        start = os.path.join(os.path.abspath(root), "")  # noqa: PTH100, PTH118
        inside = [path[len(start) :] for path in self.files if path.startswith(start)]
        folders = {path.rpartition("/")[0] for path in inside}
        of_labels = {folder for folder in folders if any(map(_is_for_labels, folder.split("/")))}
        return [path for path in inside if path.rpartition("/")[0] not in of_labels]

    def of(self, source: ImageSource, files: Sequence[str] | None = None) -> Paths:
        """Return each image's file among ``files``, which by default are all.

        It has the image's name, with any ending that all files share. Of several, it is the one whose folders are most
        like the image's.
        """
        if not isinstance(source, FileSource) or not source.is_in_files:
            raise UserError(f"{self.flag} finds files by their images' names, so it needs images that are files.")
        images = [os.path.abspath(source.path(index)) for index in range(len(source))]  # noqa: PTH100
        by_stem = _by_stem(self.files if files is None else files, {_stem(image) for image in images})
        found = [self._choose(image, by_stem.get(_stem(image), [])) for image in images]
        if lacking := [image for image, own in zip(images, found, strict=True) if not own]:
            raise UserError(
                f"{self.flag} {self._text} has no file for {len(lacking)} of {len(images)} images, such as "
                f"{lacking[0]}. Each needs one with its own name and split."
            )
        return Paths(found)

    def _choose(self, image: str, candidates: Sequence[str]) -> str:
        folders, split = _folders(image), _split(image)
        likeness = {
            path: (len({*folders} & {*_folders(path)}), len(os.path.commonprefix([folders, _folders(path)])))  # noqa: RUF071
            for path in candidates
            if path != image and (split is None or _split(path) in (split, None) or len(self._splits) < 2)
        }
        best = [path for path in likeness if likeness[path] == max(likeness.values())]
        if len(best) > 1:
            raise UserError(f"{self.flag}: both {best[0]} and {best[1]} could be for {image}. Name only one's folder.")
        if best and os.path.splitext(other := self._owners.setdefault(best[0], image))[0] != os.path.splitext(image)[0]:  # noqa: PTH122
            raise UserError(
                f"{self.flag}: {best[0]} could be for {other} or for {image}. Give each its own file, in folders that "
                "are named like the images'."
            )
        return best[0] if best else ""

    @cached_property
    def _splits(self) -> set[str | None]:
        return {_split(f"{folder}/") for folder in {path.rpartition("/")[0] for path in self.files}}


def _by_stem(files: Iterable[str], wanted: set[str]) -> dict[str, list[str]]:
    stems = {path: _stem(path) for path in files}
    if wanted.isdisjoint(stems.values()):
        ending = os.path.commonprefix([stem[::-1] for stem in stems.values()])[::-1]  # noqa: RUF071
        cuts = [len(ending) - place for place, letter in enumerate(ending) if letter in _SEPARATORS]
        cut = next((cut for cut in cuts if not wanted.isdisjoint(stem[:-cut] for stem in stems.values())), 0)
        stems = {path: stem[: len(stem) - cut] for path, stem in stems.items()}
    found = defaultdict(list)
    for path, stem in stems.items():
        found[stem].append(path)
    return found


def _stem(path: str) -> str:
    """Return a file's name in lowercase and without its extensions. A map of x.jpg is often saved as x.jpg.npy."""
    stem = path.rpartition("/")[2].casefold().rpartition(".")[0]
    return stem.rpartition(".")[0] if stem[stem.rfind(".") :] in decode.EXTENSIONS else stem


def _folders(path: str) -> list[str]:
    """Return the folders that a file is in, from the innermost."""
    return path.casefold().split("/")[-2::-1]


def _split(path: str) -> str | None:
    names = (words.words_of(name) for name in reversed(path.split("/")[:-1]))
    return next((split for own in names if (split := words.split_of(own)) and words.is_plain(own)), None)


def _is_for_labels(name: str) -> bool:
    return words.is_label(name) and not _LABELS.isdisjoint(words.words_of(name))
