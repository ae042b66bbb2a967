"""Telling from its path what each folder of a data set holds, and of which split."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from dclfw.base.spacing import evenly_spaced
from dclfw.data.discovery import words
from dclfw.data.discovery.mask_pixels import Look, least_look

Folders = Mapping[str, Sequence[str]]
"""The sorted names of the files in each folder."""
Kind = Literal["images", "masks", "other"] | None

_SNIFFED = 3  # folders, and files in each


class Role(NamedTuple):
    """What the names on the way to a folder say."""

    split: str | None = None
    kind: Kind = None
    """None if no name tells."""
    place: tuple[str, ...] = ()
    """The names that are of neither, such as a city. A folder of masks shares them with that of its images."""
    tag: tuple[str, ...] = ()
    """The other words in the name of the kind, such as the 2 of masks_2."""
    marks: tuple[str, ...] = ()
    """The words in the name of the masks' folder."""
    base: str = ""
    """The path as far as all its names are those of a split or a kind."""


def roles_of(root: Path, folders: Folders, start: Role) -> dict[str, Role]:
    """Return the role of each of the ``folders``, which are below the base of ``start``."""
    return dict(_Tree(root, folders, start.base).roles(start.base, start))


class _Tree:
    """A name alone does not settle it, because a class of photographs may be called train or mask."""

    def __init__(self, root: Path, folders: Folders, top: str) -> None:
        self._root, self._folders = root, folders
        self._children: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for folder in folders:
            while folder != top:
                parent, name = folder[: folder.rfind("/", 0, -1) + 1], folder[:-1].rpartition("/")[2]
                folder = top if name in self._children[parent] else parent
                self._children[parent].setdefault(name, words.words_of(name))
        self._kinds: dict[tuple[str, bool], Kind] = {}
        self._split_depths = {parent.count("/") for parent in list(self._children) if self._rival_splits(parent)}

    def roles(self, folder: str, role: Role) -> Iterator[tuple[str, Role]]:
        if folder in self._folders:
            yield folder, role
        children = self._children.get(folder, {})
        rivals = self._rival_splits(folder) if role.split is None else set()
        has_val = any(words.split_of(own) == "val" for own in children.values())
        is_expected = folder == role.base or folder.count("/") in self._split_depths
        has_images = any(map(_names_images, children.values()))
        for name, own in children.items():
            path, split = f"{folder}{name}/", None if role.split else words.split_of(own)
            is_split = split and (words.series_of(own) in rivals or (is_expected and words.is_plain_split(own)))
            kind = role.kind if role.kind in ("masks", "other") else self._kind(folder, name, has_images) or role.kind
            if is_split and split == "train" and has_val and set(own) & set(words.SPLIT_NAMES["val"]):
                kind = "other"  # trainval holds the images of val again
            is_label, is_kind = is_split or kind != role.kind, kind != role.kind
            child = Role(
                split if is_split else role.split,
                kind,
                role.place if is_label else (*role.place, name),
                words.unknown(own) if is_kind else role.tag,
                words.kind_words(own) if is_kind else role.marks,
                path if is_label and folder == role.base else role.base,
            )
            yield from self.roles(path, child)

    def _rival_splits(self, folder: str) -> set[tuple[str, ...]]:
        """Return the other words of the folder's children that name different splits, as in train2017 and val2017."""
        splits = defaultdict(set)
        for own in self._children.get(folder, {}).values():
            splits[words.series_of(own)].add(words.split_of(own))
        return {rest for rest, named in splits.items() if len(named - {None}) > 1}

    def _kind(self, parent: str, name: str, beside_images: bool) -> Kind:
        siblings, path = self._children[parent], f"{parent}{name}/"
        own = siblings[name]
        if not (words.MASK | words.OTHER).intersection(own):
            return "images" if _names_images(own) else None
        if name.lower() == "masks" and "images" in map(str.lower, siblings):
            return "masks"
        if self._holds_both(path):
            return None
        if (name, beside_images) not in self._kinds:  # a set may have a thousand scenes with such a folder
            self._kinds[name, beside_images] = self._judged(parent, name, beside_images)
        return self._kinds[name, beside_images]

    def _judged(self, parent: str, name: str, beside_images: bool) -> Kind:
        own, files = self._children[parent][name], self._some_files(f"{parent}{name}/")
        look, is_plain = least_look(self._root / folder / file for folder, file in files), words.is_plain(own)
        is_likely = is_plain and (beside_images or bool(words.split_of(own)))
        least = Look.GRAY if is_likely or {"masks", "labels"}.intersection(own) else Look.FEW_VALUES
        looks_right = is_likely if look is None else look >= least
        if not words.OTHER.intersection(own):
            return "masks" if looks_right and (look != Look.GRAY or self._are_copies(parent, name, files)) else None
        # An overlay looks like a photograph, but it has the name of one.
        beside_masks = any(words.MASK.intersection(other) for other in self._children[parent].values())
        is_telling = is_plain and (beside_masks or bool(words.TELLING.intersection(own)))
        return "other" if (is_telling or look == Look.FLAT) and self._are_copies(parent, name, files) else None

    def _are_copies(self, parent: str, name: str, files: Sequence[tuple[str, str]]) -> bool:
        """Tell whether one of these files is named after one that is in ``parent``, but not in its child ``name``."""
        wanted = {words.parts_of(file.rpartition(".")[0])[0] for _, file in files}
        starts = tuple(own[-1] for own in wanted if own)
        return any(
            words.parts_of(file.rpartition(".")[0])[0] in wanted
            for folder, own in self._folders.items()
            if folder.startswith(parent) and not folder.startswith(f"{parent}{name}/")
            for file in own
            if not starts or any(start in file.lower() for start in starts)
        )

    def _holds_both(self, folder: str) -> bool:
        """Tell whether there is a folder of images beside one of masks somewhere below ``folder``."""
        children = self._children.get(folder, {})
        if any(map(_names_images, children.values())) and any(map(words.MASK.intersection, children.values())):
            return True
        return any(self._holds_both(f"{folder}{name}/") for name in children)

    def _some_files(self, top: str) -> list[tuple[str, str]]:
        """Return a few files, neighbors among them, from a few of the folders below ``top``."""
        below = [(folder, names) for folder, names in self._folders.items() if folder.startswith(top)]
        return [
            (folder, names[place])
            for folder, names in map(below.__getitem__, evenly_spaced(len(below), _SNIFFED))
            for place in sorted({min(1, len(names) - 1), *evenly_spaced(len(names), _SNIFFED)})
        ]


def _names_images(own: list[str]) -> bool:
    return bool(words.IMAGE.intersection(own)) and not (words.MASK | words.OTHER).intersection(own)
