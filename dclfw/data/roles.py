"""Telling from its path what each folder of a data set holds, and of which split."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from dclfw.data import words
from dclfw.data.masks import looks_like_a_mask
from dclfw.data.source import evenly_spaced

_SNIFFED = 4


class Role(NamedTuple):
    """What the names on the way to a folder say."""

    split: str | None = None
    kind: Literal["images", "masks", "other"] | None = None
    """None if no name tells."""
    place: tuple[str, ...] = ()
    """The other names' words, such as a city. A folder of masks shares them with that of its images."""
    marks: tuple[str, ...] = ()
    """The words that name the kind of masks."""
    base: str = ""
    """The path as far as all its names are those of a split or a kind."""


def roles_of(root: Path, folders: Mapping[str, Sequence[str]]) -> dict[str, Role]:
    """Return the role of each of the ``folders`` below ``root``, which are given with their files."""
    return dict(_Tree(root, folders).roles("", Role()))


def are_masks(paths: Sequence[Path]) -> bool:
    """Tell whether a few of these files, neighbors among them, all look like masks."""
    chosen = {0, min(1, len(paths) - 1), *evenly_spaced(len(paths), _SNIFFED)}
    verdicts = {looks_like_a_mask(paths[index]) for index in chosen}
    return True in verdicts and False not in verdicts


class _Tree:
    """A name alone does not settle it, because a class of photographs may be called train or mask. Its neighbors do."""

    def __init__(self, root: Path, folders: Mapping[str, Sequence[str]]) -> None:
        self._root, self._folders = root, folders
        self._children: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for folder in folders:
            while folder:
                parent, name = folder[: folder.rfind("/", 0, -1) + 1], folder[:-1].rpartition("/")[2]
                folder = "" if name in self._children[parent] else parent
                self._children[parent].setdefault(name, words.words_of(name))
        self._verdicts: dict[str, bool] = {}
        self._split_depths = {parent.count("/") for parent in list(self._children) if self._rival_splits(parent)}

    def roles(self, folder: str, role: Role) -> Iterator[tuple[str, Role]]:
        if folder in self._folders:
            yield folder, role
        children = self._children.get(folder, {})
        rivals = self._rival_splits(folder) if role.split is None else {}
        has_images = any(self._names_images(own) for own in children.values())
        has_val = any(words.split_of(own) == "val" for own in children.values())
        for name, own in children.items():
            path, split = f"{folder}{name}/", words.split_of(own)
            is_plain = words.is_plain(own) and not words.own_words(own)
            is_expected = folder == role.base or folder.count("/") in self._split_depths
            is_split = split and role.split is None and (words.own_words(own) in rivals or (is_plain and is_expected))
            kind = role.kind if role.kind in ("masks", "other") else self._kind(path, own, has_images) or role.kind
            if is_split and split == "train" and has_val and set(own) & set(words.SPLIT_NAMES["val"]):
                kind = "other"  # trainval holds the images of val again
            is_label = is_split or kind != role.kind or (is_plain and kind == "masks")
            child = Role(
                split if is_split else role.split,
                kind,
                role.place + (words.own_words(own) if is_label else (name.casefold(),)),
                role.marks + (words.kind_words(own) if is_label and kind == "masks" else ()),
                path if is_label and folder == role.base else role.base,
            )
            yield from self.roles(path, child)

    def _rival_splits(self, folder: str) -> set[tuple[str, ...]]:
        """Return the other words of the folder's children that name different splits, as in train2017 and val2017."""
        splits = defaultdict(set)
        for own in self._children.get(folder, {}).values():
            splits[words.own_words(own)].add(words.split_of(own))
        return {rest for rest, named in splits.items() if len(named - {None}) > 1}

    def _kind(self, path: str, own: list[str], beside_images: bool) -> Literal["images", "masks", "other"] | None:
        is_certain = words.is_plain(own) and (beside_images or bool(words.split_of(own)))
        if words.MASK.intersection(own):
            if self._holds_both(path):
                return None
            name = path[:-1].rpartition("/")[2]
            if not is_certain and name not in self._verdicts:
                self._verdicts[name] = are_masks(self._files(path))
            return "masks" if is_certain or self._verdicts[name] else None
        if words.OTHER.intersection(own):
            return "other" if is_certain else None
        return "images" if self._names_images(own) else None

    def _names_images(self, own: list[str]) -> bool:
        return bool(words.IMAGE.intersection(own)) and not (words.MASK | words.OTHER).intersection(own)

    def _holds_both(self, folder: str) -> bool:
        """Tell whether there is a folder of images beside one of masks somewhere below ``folder``."""
        children = self._children.get(folder, {})
        if any(map(self._names_images, children.values())) and any(map(words.MASK.intersection, children.values())):
            return True
        return any(self._holds_both(f"{folder}{name}/") for name in children)

    def _files(self, folder: str) -> list[Path]:
        """Return a few files from a few of the folders below ``folder``."""
        below = [path for path in self._folders if path.startswith(folder)]
        chosen = [below[place] for place in evenly_spaced(len(below), _SNIFFED)]
        return [
            self._root / path / self._folders[path][place]
            for path in chosen
            for place in sorted({min(1, len(self._folders[path]) - 1), *evenly_spaced(len(self._folders[path]), 4)})
        ]
