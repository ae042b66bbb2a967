"""Telling from its path what each folder of a data set holds, and of which split.

A folder's path goes from the root and ends in a slash. The root's own path is empty.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

from dclfw.base.spacing import evenly_spaced
from dclfw.data.discovery import words
from dclfw.data.discovery.mask_likeness import Likeness, usual_likeness
from dclfw.data.discovery.stems import stem_of

Folders = Mapping[str, Sequence[str]]
"""The sorted names of the files in each folder."""
Kind = Literal["images", "masks", "overlays"] | None
"""What a folder holds, or None if no name tells."""

_SAMPLED_FOLDERS = 3
_SAMPLED_FILES = 3  # in each of those folders


class Role(NamedTuple):
    """What the names on the way to a folder say."""

    split: str | None = None
    kind: Kind = None
    place: tuple[str, ...] = ()
    """The names that are of no split and no kind, such as a city. A folder of masks shares them with its images."""
    tag: tuple[str, ...] = ()
    """The unknown words in the name that gave the kind, such as the 2 of masks_2."""
    marks: tuple[str, ...] = ()
    """The words in the name that gave the kind, by which two folders of masks differ."""
    base: str = ""
    """The folder's path as far as all its names are those of a split or a kind."""

    @property
    def may_hold_images(self) -> bool:
        return self.kind in (None, "images")


def roles_of(root: Path, folders: Folders, start: Role) -> dict[str, Role]:
    """Return the role of each of the ``folders``. All are below ``start.base``, and ``start`` is that folder's role."""
    return dict(_Tree(root, folders, start.base).roles(start.base, start))


class _Siblings(NamedTuple):
    """What the names of all subfolders of one folder say together."""

    series: set[tuple[str, ...]]
    """The other words of the names that are of different splits, such as the year of train2017 and val2017."""
    has_val: bool
    has_images: bool


class _Tree:
    """A set's folders. A name alone does not settle a role, as a class of photographs may be called train or mask."""

    def __init__(self, root: Path, folders: Folders, top: str) -> None:
        self._root = root
        self._folders = folders
        self._children = _children_of(folders, top)
        self._kinds: dict[tuple[str, bool], Kind] = {}
        self._split_depths = {parent.count("/") for parent in self._children if self._series_of_splits(parent)}

    def roles(self, folder: str, role: Role) -> Iterator[tuple[str, Role]]:
        """Yield each folder with files, from ``folder`` downward, with its role."""
        if folder in self._folders:
            yield folder, role
        children = self._children.get(folder, {})
        siblings = _Siblings(
            self._series_of_splits(folder),
            has_val=any(words.split_of(name_words) == "val" for name_words in children.values()),
            has_images=any(map(words.names_images, children.values())),
        )
        for name in children:
            yield from self.roles(f"{folder}{name}/", self._child_role(folder, role, name, siblings))

    def _child_role(self, parent: str, parent_role: Role, name: str, siblings: _Siblings) -> Role:
        """Return the role of the subfolder ``name``, which is its parent's role with what the name adds."""
        name_words = self._children[parent][name]
        split = self._new_split(parent, parent_role, name_words, siblings)
        kind = parent_role.kind
        if parent_role.may_hold_images:
            kind = self._kind(parent, name, siblings.has_images) or kind
        is_trainval = split == "train" and any(word in words.SPLIT_NAMES["val"] for word in name_words)
        if is_trainval and siblings.has_val:  # it holds the images of val again, so it is left out like overlays
            kind = "overlays"

        role = parent_role
        if split is None and kind == parent_role.kind:
            return role._replace(place=(*role.place, name))
        if split is not None:
            role = role._replace(split=split)
        if kind != parent_role.kind:
            role = role._replace(kind=kind, tag=words.unknown(name_words), marks=words.kind_words(name_words))
        if parent == parent_role.base:
            role = role._replace(base=f"{parent}{name}/")
        return role

    def _new_split(self, parent: str, parent_role: Role, name_words: list[str], siblings: _Siblings) -> str | None:
        """Return the split that a subfolder's name gives, if it is beside another split or where splits belong."""
        if parent_role.split is not None:
            return None
        is_beside_a_split = words.series_of(name_words) in siblings.series
        splits_belong_here = parent == parent_role.base or parent.count("/") in self._split_depths
        if is_beside_a_split or (splits_belong_here and words.is_plain_split(name_words)):
            return words.split_of(name_words)
        return None

    def _series_of_splits(self, folder: str) -> set[tuple[str, ...]]:
        """Return the other words of those subfolders that name different splits, as in train2017 and val2017."""
        splits_by_series = defaultdict(set)
        for name_words in self._children.get(folder, {}).values():
            split = words.split_of(name_words)
            if split is not None:
                splits_by_series[words.series_of(name_words)].add(split)
        return {series for series, splits in splits_by_series.items() if len(splits) > 1}

    def _kind(self, parent: str, name: str, is_beside_images: bool) -> Kind:
        """Return what the subfolder ``name`` holds, if its name says so and its files agree."""
        siblings = self._children[parent]
        if not words.has_any(siblings[name], words.MARKS):
            return "images" if words.names_images(siblings[name]) else None
        if name.lower() == "masks" and "images" in map(str.lower, siblings):
            return "masks"
        if self._holds_images_and_masks(f"{parent}{name}/"):
            return None
        if (name, is_beside_images) not in self._kinds:  # a set may have a thousand scenes with such a folder
            self._kinds[name, is_beside_images] = self._kind_by_files(parent, name, is_beside_images)
        return self._kinds[name, is_beside_images]

    def _kind_by_files(self, parent: str, name: str, is_beside_images: bool) -> Kind:
        """Check by some of its files whether a folder that is named for masks or overlays holds such pictures."""
        name_words = self._children[parent][name]
        files = self._some_files(f"{parent}{name}/")
        likeness = usual_likeness(self._root / folder / file for folder, file in files)
        is_plain = words.is_plain(name_words)

        if words.has_any(name_words, words.OVERLAY):
            # An overlay looks like a photograph, but it is named after one.
            is_beside_masks = any(words.has_any(sibling, words.MASK) for sibling in self._children[parent].values())
            is_sure = is_plain and (is_beside_masks or words.has_any(name_words, words.SURE_OVERLAY))
            if (is_sure or likeness == Likeness.FLAT) and self._are_named_after_others(parent, name, files):
                return "overlays"
            return None

        is_likely = is_plain and (is_beside_images or words.split_of(name_words) is not None)
        if likeness is None:
            are_masks = is_likely
        elif likeness == Likeness.GRAY:  # gray images look the same, so the names must be clear
            is_clear = is_likely or "masks" in name_words or "labels" in name_words
            are_masks = is_clear and self._are_named_after_others(parent, name, files)
        else:
            are_masks = likeness >= Likeness.FEW_VALUES
        return "masks" if are_masks else None

    def _are_named_after_others(self, parent: str, name: str, files: Sequence[tuple[str, str]]) -> bool:
        """Tell whether one of the files is named after a file that is in ``parent``, but not in its child ``name``."""
        wanted = {words.parts_of(stem_of(file)).shared for _, file in files}
        last_words = [shared[-1] for shared in wanted if shared]
        for folder, others in self._folders.items():
            if not folder.startswith(parent) or folder.startswith(f"{parent}{name}/"):
                continue
            for other in others:
                may_match = not last_words or any(word in other.lower() for word in last_words)  # which is quick
                if may_match and words.parts_of(stem_of(other)).shared in wanted:
                    return True
        return False

    def _holds_images_and_masks(self, folder: str) -> bool:
        """Tell whether there is a folder of images beside one of masks somewhere below ``folder``."""
        children = self._children.get(folder, {})
        has_images = any(map(words.names_images, children.values()))
        has_masks = any(words.has_any(name_words, words.MASK) for name_words in children.values())
        if has_images and has_masks:
            return True
        return any(self._holds_images_and_masks(f"{folder}{name}/") for name in children)

    def _some_files(self, top: str) -> list[tuple[str, str]]:
        """Return a few files below ``top``, with their folders. They come in twos, as two kinds may take turns."""
        below = [folder for folder in self._folders if folder.startswith(top)]
        files = []
        for folder_index in evenly_spaced(len(below), _SAMPLED_FOLDERS):
            folder = below[folder_index]
            names = self._folders[folder]
            twos = (names[index : index + 2] for index in evenly_spaced(max(1, len(names) - 1), _SAMPLED_FILES))
            files += [(folder, name) for name in dict.fromkeys(chain.from_iterable(twos))]
        return files


def _children_of(folders: Folders, top: str) -> dict[str, dict[str, list[str]]]:
    """Return for each folder from ``top`` downward the names of its subfolders, each with its words."""
    children: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for folder in folders:
        while folder != top:
            above, slash, name = folder.removesuffix("/").rpartition("/")
            parent = above + slash
            if name in children[parent]:  # and so are all folders above it
                break
            children[parent][name] = words.words_of(name)
            folder = parent
    return dict(children)
