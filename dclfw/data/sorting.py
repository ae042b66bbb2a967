"""Sorting a folder's files into the images and masks of each split, by rule or as the user names them."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from dclfw.data import words
from dclfw.data.beside import FLAGS, Folders, marked_masks, unmarked_masks
from dclfw.data.class_names import lists_in
from dclfw.data.listing import Listing, is_shard, survey
from dclfw.data.pairing import pair, rivals
from dclfw.data.roles import Role, roles_of
from dclfw.errors import UserError

Named = Mapping[tuple[str, str], str]
"""The folders that the user has named, by their split and "images" or "masks"."""


class Sorted(NamedTuple):
    """Paths are relative to the root."""

    images: dict[str, dict[str, list[str]]]
    """Each split's folders, with their images."""
    bases: dict[str, str]
    """The folder that holds all of a split's images, and whose path has only names of splits and kinds."""
    masks: dict[str, str]
    """The mask of each image that has one."""
    left_out: dict[str, list[str]]
    others: list[str]
    """The files of other formats."""
    notes: list[str]


def sort_files(root: Path, named: Named, with_masks: bool = True) -> Sorted:
    """Return the images and masks below ``root``. A mask, or a picture of a run, is never among the images."""
    by_rule = not any(kind == "images" for _, kind in named)
    listing = survey(root) if by_rule else Listing({}, lists_in(root), {})
    left_out = defaultdict(list, listing.unread)
    others, roles = list(listing.others), roles_of(root, listing.folders)
    found: dict[str | None, dict[str, list[str]]] = defaultdict(dict)
    for folder, names in listing.folders.items():
        found[{"masks": "masks", "other": "other"}.get(str(roles[folder].kind), "images")][folder] = names
    images, masks, mask_roles = found["images"], found["masks"], dict(roles)
    left_out["overlays and other kinds of masks"] += _paths(found["other"])
    given: dict[str, list[str]] = {}
    for (split, kind), text in sorted(named.items()):
        base, own = _named(root, text, f"--data.{split}_{kind}")
        others += [base + name for name in own.others if by_rule is False]
        for reason, paths in own.unread.items():
            left_out[reason] += [base + path for path in paths if by_rule is False]
        for folder, names in own.folders.items():
            role = Role(split, "images", tuple(folder.casefold().split("/")[:-1]), base=base)
            (images if kind == "images" else given)[base + folder] = names
            (roles if kind == "images" else mask_roles)[base + folder] = role
    _move(images, {folder: set(names) for folder, names in given.items()}, {})
    mask_roles = roles | mask_roles
    _move(images, marked_masks(root, images), masks)
    _move(images, unmarked_masks(root, images) if by_rule else {}, masks)
    if given:
        left_out["masks outside the named folders"] += sorted(set(_paths(masks)) - set(_paths(given)))
        masks = given
    splits = _splits(root, images, roles, bool(masks), left_out)
    used = {folder: names for folders in splits.values() for folder, names in folders.items()}
    chosen, notes = _masks_for(root, used, roles, masks if with_masks else {}, mask_roles, left_out)
    bases = {split: _common([roles[folder].base for folder in folders]) for split, folders in splits.items()}
    return Sorted(splits, bases, chosen, {key: paths for key, paths in left_out.items() if paths}, others, notes)


def _named(root: Path, text: str, flag: str) -> tuple[str, Listing]:
    """List a folder that is given by its path from the root, or by a pattern such as train/*_mask.png."""
    path = root / Path(text).expanduser()
    is_pattern = not os.path.isdir(path) and any(sign in text for sign in "*?[")  # noqa: PTH112
    folder = next(up for up in path.parents if os.path.isdir(up)) if is_pattern else path  # noqa: PTH112
    if not os.path.isdir(folder):  # noqa: PTH112
        raise UserError(f"{flag} {text}: there is no folder {path}. Give its path from --data.root.")
    listing, pattern = survey(folder), path.relative_to(folder).as_posix()
    if is_pattern:
        fits = {own: [n for n in names if fnmatchcase(own + n, pattern)] for own, names in listing.folders.items()}
        listing = Listing({own: names for own, names in fits.items() if names}, [], listing.unread)
    if not listing.folders:
        raise UserError(f"{flag} {text}: there are no images in {path}.")
    base = Path(os.path.relpath(folder, root) if folder.is_relative_to(root) else folder.absolute()).as_posix()
    return "" if base == "." else f"{base}/", listing


def _move(images: dict[str, list[str]], chosen: Mapping[str, set[str]], masks: dict[str, list[str]]) -> None:
    """Take the ``chosen`` files from the images, and add them to the masks."""
    for folder, names in chosen.items():
        if folder in images and names:
            masks[folder] = sorted({*masks.get(folder, ()), *names})
            images[folder] = [name for name in images[folder] if name not in names]
            if not images[folder]:
                del images[folder]


def _splits(
    root: Path, images: Folders, roles: Mapping[str, Role], has_masks: bool, left_out: dict[str, list[str]]
) -> dict[str, dict[str, list[str]]]:
    """Give each folder of images to its split. Those that name none are for training, if no other is."""
    named = {roles[folder].split for folder in images}
    with_kind = {roles[folder].split for folder in images if roles[folder].kind and has_masks}
    splits: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for folder, names in images.items():
        role = roles[folder]
        is_outside, is_beside = role.split is None and "train" in named, role.split in with_kind and not role.kind
        if (is_outside or is_beside) and not words.UNLABELLED.intersection(words.words_of(folder)):
            reason = "outside the splits' folders" if is_outside else "beside the folders of images and masks"
            left_out[reason] += _paths({folder: names})
        else:
            splits[role.split or "train"][folder] = list(names)
    for folders in splits.values():
        shards = {folder: set(filter(is_shard, names)) for folder, names in folders.items() if _has_shard(names)}
        if sum(map(len, shards.values())) < sum(map(len, folders.values())):
            left_out["shards beside image files"] += sorted(_paths(shards))
            _move(folders, shards, {})
    if splits and "train" not in splits:
        lone = root / roles[min(images)].base
        raise UserError(
            f"There are no images to train on: {lone} has no train folder beside it. Add one, name it with "
            "--data.train_images, or give the images' own folder as the root."
        )
    return splits


def _masks_for(
    root: Path,
    images: Folders,
    roles: Mapping[str, Role],
    masks: Folders,
    mask_roles: Mapping[str, Role],
    left_out: dict[str, list[str]],
) -> tuple[dict[str, str], list[str]]:
    """Choose each image's mask. Of several that are equally likely, one in a folder called masks is taken."""
    pairing = pair(images, roles, masks, mask_roles)
    chosen, notes = {}, list[str]()
    for image, kinds in rivals(pairing.kinds):
        is_customary = ("masks",) in kinds and "masks" in pairing.kinds["masks",][image].split("/")
        if len(kinds) > 1 and not (is_customary and notes):
            candidates = " and ".join(str(root / pairing.kinds[kind][image]) for kind in kinds)
            remedy = f"Name each split's masks with {FLAGS}: a folder, or a pattern such as 'train/*_mask.png'."
            if not is_customary:
                raise UserError(f"{root / image} has more than one mask: {candidates}. {remedy}")
            notes.append(f"Of {candidates}, the one in masks is taken. {remedy}")
        chosen[image] = pairing.kinds[("masks",) if is_customary else kinds[0]][image]
    spare = {mask for own in pairing.kinds.values() for mask in own.values()} - set(chosen.values())
    left_out["overlays and other kinds of masks"] += sorted([*pairing.other, *spare])
    left_out["masks without an image of their name"] += pairing.unpaired
    return chosen, notes


def _has_shard(names: list[str]) -> bool:
    return ".tar/" in "/".join([*names, ""]).lower()


def _paths(folders: Mapping[str, Iterable[str]]) -> list[str]:
    return [folder + name for folder, names in folders.items() for name in names]


def _common(folders: list[str]) -> str:
    if len({folder.startswith("/") for folder in folders}) > 1:
        return ""
    return (posixpath.commonpath(folders).rstrip("/") + "/") * bool(posixpath.commonpath(folders))
