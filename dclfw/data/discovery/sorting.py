"""Sorting a folder's files into the images and masks of each split, by rule or as the user names them."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from dclfw.base.errors import UserError
from dclfw.data.discovery import words
from dclfw.data.discovery.mask_names import FLAGS, marked_masks, unmarked_masks
from dclfw.data.discovery.matching import pair, rivals
from dclfw.data.discovery.roles import Folders, Role, roles_of
from dclfw.data.files.listing import Listing, is_shard, survey
from dclfw.data.masks.class_names import lists_in

Named = Mapping[tuple[str, str], str]
"""The folders that the user has named, by their split and "images" or "masks"."""

_OTHER, _UNPAIRED = "overlays and other kinds of masks", "masks without an image of their name"
_REMEDY = f"Name each split's images and masks with {FLAGS}: a folder, or a pattern such as 'train/*_mask.png'."


class _Files(NamedTuple):
    """The files of one listing, by their folders."""

    images: dict[str, list[str]]
    masks: dict[str, list[str]]
    roles: dict[str, Role]


class SortedFiles:
    """The images and masks below ``root``, by their paths from there. No mask is among the images.

    Args:
        root: The data set's folder.
        named: Where the user has said that they are.
        with_masks: Whether to pair the masks with their images.
        apart: Files that are neither images nor masks, whatever their names say.
    """

    def __init__(self, root: Path, named: Named, with_masks: bool = True, apart: Iterable[str] = ()) -> None:
        self._root, self._apart = root, _grouped(apart)
        self.images: dict[str, dict[str, list[str]]] = {}
        """Each split's folders, with their images."""
        self.bases: dict[str, str] = {}
        """The folder that holds all of a split's images, and whose path has only names of splits and kinds."""
        self.masks: dict[str, str] = {}
        """The mask of each image that has one."""
        self.left_out: dict[str, list[str]] = defaultdict(list)
        self.others: list[str] = []
        """The files of other formats."""
        self.notes: list[str] = []
        listed = {key: list_named(root, text, "--data." + "_".join(key)) for key, text in named.items()}
        given = {split: found for (split, kind), found in listed.items() if kind == "masks"}
        taken = {path for _, listing in given.values() for path in _paths(listing.folders)}
        parts: dict[str | None, tuple[str, Listing]]
        parts = {split: found for (split, kind), found in listed.items() if kind == "images"}
        self.others += lists_in(root) if parts else []
        for split, (base, listing) in (parts or {None: ("", survey(root))}).items():
            files = self._separated(listing, Role(split, base=base), taken)
            splits = self._by_split(files)
            self.images |= splits
            self.bases |= {own: _common([files.roles[folder].base for folder in splits[own]]) for own in splits}
            if with_masks:
                self._pair_all(files, splits, given)
        if self.images and "train" not in self.images:
            raise UserError(
                f"There are no images to train on: {root / min(self.bases.values())} has no train folder beside it. "
                "Add one, name it with --data.train_images, or give the images' own folder as the root."
            )
        if len(unpaired := self.left_out[_UNPAIRED]) > len(self.masks):
            self.notes.append(
                f"No single image has the name of {root / unpaired[0]}, or of most other masks. {_REMEDY}"
            )
        used = {*self.masks.values()} if named else set()
        kept = {
            reason: [path for path in dict.fromkeys(own) if path not in used] for reason, own in self.left_out.items()
        }
        self.left_out, self.others = {key: own for key, own in kept.items() if own}, list(dict.fromkeys(self.others))

    def _separated(self, listing: Listing, start: Role, taken: set[str]) -> _Files:
        self.others += listing.others
        for reason, paths in listing.unread.items():
            self.left_out[reason] += paths
        folders = dict(listing.folders)
        _move(folders, _grouped(taken), {})
        _move(folders, self._apart, {})
        roles = roles_of(self._root, folders, start)
        if not any(role.kind in (None, "images") for role in roles.values()):  # graphics in label_0 and label_1, say
            roles = {folder: role._replace(kind=None) for folder, role in roles.items()}
        images, masks, other = (
            {folder: names for folder, names in folders.items() if roles[folder].kind in kinds}
            for kinds in ((None, "images"), ("masks",), ("other",))
        )
        self.left_out[_OTHER] += _paths(other)
        _move(images, marked_masks(self._root, images), masks)
        if start.split is None and not taken:
            _move(images, unmarked_masks(self._root, images), masks)
        return _Files(images, masks, roles)

    def _by_split(self, files: _Files) -> dict[str, dict[str, list[str]]]:
        """Give each folder of images to its split. Those that name none are for training, if no other is."""
        roles = [files.roles[folder] for folder in files.images]
        has_train = any(role.split == "train" for role in roles)
        with_kind = {role.split for role in roles if role.kind and files.masks}
        splits: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for (folder, names), role in zip(files.images.items(), roles, strict=True):
            is_outside, is_beside = role.split is None and has_train, role.split in with_kind and not role.kind
            if (is_outside or is_beside) and not words.UNLABELLED.intersection(words.words_of(folder)):
                reason = "outside the splits' folders" if is_outside else "beside the folders of images and masks"
                self.left_out[f"images {reason}"] += _paths({folder: names})
            else:
                splits[role.split or "train"][folder] = names
        for folders in splits.values():
            shards = {folder: set(filter(is_shard, names)) for folder, names in folders.items() if _has_shard(names)}
            if sum(map(len, shards.values())) < sum(map(len, folders.values())):
                self.left_out["shards beside image files"] += sorted(_paths(shards))
                _move(folders, shards, {})
        return splits

    def _pair_all(self, files: _Files, splits: Mapping[str, Folders], given: Mapping[str, tuple[str, Listing]]) -> None:
        with_given = {folder for split in given for folder in splits.get(split, ())}
        images = {folder: names for folder, names in files.images.items() if folder not in with_given}
        masks = {folder: names for folder, names in files.masks.items() if files.roles[folder].split not in given}
        self.left_out[_OTHER] += _paths({folder: names for folder, names in files.masks.items() if folder not in masks})
        self._pair(images, masks, files.roles, files.roles)
        for split in given.keys() & splits.keys():
            base, listing = given[split]
            roles = {folder: Role(place=tuple(folder[len(base) :].split("/")[:-1])) for folder in listing.folders}
            self._pair(splits[split], listing.folders, files.roles, roles)

    def _pair(self, images: Folders, masks: Folders, roles: Mapping[str, Role], mask_roles: Mapping[str, Role]) -> None:
        """Choose each image's mask. Of several that are equally likely, one in a folder called masks is taken."""
        kinds, unpaired, other = pair(images, masks, roles, mask_roles)
        self.left_out[_UNPAIRED] += unpaired
        self.left_out[_OTHER] += other
        if len(kinds) == 1:
            self.masks |= kinds.popitem()[1]
        for image, own in rivals(kinds):
            if len(own) > 1 and not (("masks",) in own and self.notes):
                candidates = " and ".join(str(self._root / kinds[kind][image]) for kind in own)
                if ("masks",) not in own:
                    raise UserError(f"{self._root / image} has more than one mask: {candidates}. {_REMEDY}")
                self.notes.append(f"Of {candidates}, the one in masks is taken. {_REMEDY}")
            self.masks[image] = kinds[("masks",) if ("masks",) in own else own[0]][image]
        self.left_out[_OTHER] += [
            mask for own in kinds.values() for key, mask in own.items() if self.masks[key] != mask
        ]


def list_named(root: Path, text: str, flag: str) -> tuple[str, Listing]:
    """List a folder that is given by its path from the root, or by a pattern. Return its path and the listing."""
    path = root / Path(text).expanduser()
    is_pattern = not os.path.isdir(path) and any(sign in text for sign in "*?[")  # noqa: PTH112
    folder = next(up for up in path.parents if os.path.isdir(up)) if is_pattern else path  # noqa: PTH112
    if not os.path.isdir(folder):  # noqa: PTH112
        raise UserError(f"{flag} {text}: there is no folder {path}. Give its path from --data.root.")
    (folders, others, unread), pattern = survey(folder), path.relative_to(folder).as_posix()
    if is_pattern:
        folders = {own: [name for name in names if fnmatchcase(own + name, pattern)] for own, names in folders.items()}
    if not any(folders.values()):
        raise UserError(f"{flag} {text}: there are no images in {path}.")
    base = (folder.relative_to(root) if folder.is_relative_to(root) else folder.absolute()).as_posix()
    base = "" if base == "." else f"{base}/"
    return base, Listing(
        {base + own: names for own, names in folders.items() if names},
        [base + name for name in others],
        {reason: [base + name for name in names] for reason, names in unread.items()},
    )


def _move(images: dict[str, list[str]], chosen: Mapping[str, set[str]], masks: dict[str, list[str]]) -> None:
    """Take the ``chosen`` files from the images, and add them to the masks."""
    for folder, names in chosen.items():
        if folder in images and names:
            masks[folder] = sorted({*masks.get(folder, ()), *names})
            images[folder] = [name for name in images[folder] if name not in names]
            if not images[folder]:
                del images[folder]


def _grouped(paths: Iterable[str]) -> dict[str, set[str]]:
    found = defaultdict(set)
    for path in paths:
        found[path[: path.rfind("/") + 1]].add(path.rpartition("/")[2])
    return found


def _has_shard(names: list[str]) -> bool:
    return ".tar/" in "/".join([*names, ""]).lower()


def _paths(folders: Mapping[str, Iterable[str]]) -> list[str]:
    return [folder + name for folder, names in folders.items() for name in names]


def _common(folders: list[str]) -> str:
    return f"{common}/" if (common := posixpath.commonpath(folders)) else ""
