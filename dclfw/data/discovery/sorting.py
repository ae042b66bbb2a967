"""Sorting a folder's files into the images and masks of each split, by rule or as the user names them."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from dclfw.base.errors import UserError
from dclfw.data.discovery import words
from dclfw.data.discovery.class_files import class_labels, object_labels
from dclfw.data.discovery.folder_roles import Folders, Role, roles_of
from dclfw.data.discovery.mask_matching import MaskKind, Matches, first_choices, match_masks
from dclfw.data.discovery.masks_among_images import marked_masks, unmarked_masks
from dclfw.data.discovery.named_folders import FLAGS, Named, NamedFolder, list_named
from dclfw.data.discovery.shape_files import BRUSH_FILE, Labels, brush_labels, shape_labels
from dclfw.data.files import formats
from dclfw.data.files.listing import Listing, paths_in, paths_of, survey
from dclfw.data.masks.class_names import lists_in
from dclfw.data.masks.pictures import PictureMasks
from dclfw.data.masks.source import MaskFiles, MaskOptions, Masks

# The reasons for which files are left out.
_OVERLAYS = "overlays and other kinds of masks"
_UNMATCHED = "masks without an image of their name"
_OUTSIDE_SPLITS = "images outside the splits' folders"
_OUTSIDE_KINDS = "images beside the folders of images and masks"
_STRAY_SHARDS = "shards beside image files"

_IN_FOLDER_MASKS: MaskKind = ("masks",)
_REMEDY = f"Name each split's images and masks with {FLAGS}: a folder, or a pattern such as 'train/*_mask.png'."

_FilesByFolder = dict[str, list[str]]


class _Separated(NamedTuple):
    """The files of one listing, and the roles of their folders."""

    images: _FilesByFolder
    masks: _FilesByFolder
    roles: dict[str, Role]


class SortedFiles:
    """The images and masks below ``root``, by their paths from there. No mask is among the images.

    Args:
        root: The data set's folder.
        named: Where the user has said that images or masks are.
        options: What the user has said of the masks. Unless they are wanted, they are not matched.
        apart: Files that are neither images nor masks, whatever their names say.
    """

    def __init__(self, root: Path, named: Named, options: MaskOptions, apart: Iterable[str] = ()) -> None:
        self.images: dict[str, _FilesByFolder] = {}
        """Each split's folders, with their images."""
        self.bases: dict[str, str] = {}
        """For each split, the folder that holds all its images, and whose path has only names of splits and kinds."""
        self.masks: dict[str, str] = {}
        """The mask of each image that has one, or the first file of its labels."""
        self.reader: Callable[[MaskFiles, MaskOptions], Masks] = PictureMasks
        """What reads those files."""
        self.left_out: dict[str, list[str]] = defaultdict(list)
        """The images, masks and folders that are not used, by the reason."""
        self.others: list[str] = []
        """The files of other formats."""
        self.notes: list[str] = []
        """What has been decided that the user should know."""

        self._root = root
        self._options = options
        self._matches = Matches(defaultdict(dict), [], [], {})
        self._brushes: list[str] = []
        self._apart = _by_folder(apart)
        self._named_masks: dict[str, NamedFolder] = {}
        named_images: dict[str, NamedFolder] = {}
        for (split, kind), text in named.items():
            by_split = self._named_masks if kind == "masks" else named_images
            by_split[split] = list_named(root, text, f"--data.{split}_{kind}")

        self.others += [path for named in self._named_masks.values() for path in named.listing.others]
        if named_images:
            self.others += lists_in(root)
            for split, (base, listing) in named_images.items():
                self._sort(listing, Role(split, base=base))
        else:
            self._sort(survey(root), Role())
        if options.are_wanted:
            self._settle_labels()
        self._check()
        self._tidy_up(were_named=bool(named))

    def _sort(self, listing: Listing, top: Role) -> None:
        """Add the files of a listing, given the role of its top folder."""
        self.others += listing.others
        for reason, paths in listing.unread.items():
            self.left_out[reason] += paths
        files = self._separate(listing, top)
        splits = self._by_split(files)
        for split, folders in splits.items():
            self._leave_out_stray_shards(folders)
            self.images[split] = folders
            self.bases[split] = _common_folder([files.roles[folder].base for folder in folders])
        if self._options.are_wanted:
            self._match_all(files, splits)

    def _separate(self, listing: Listing, top: Role) -> _Separated:
        """Tell the images of a listing from its masks, and leave out its overlays."""
        folders = dict(listing.folders)
        for named in self._named_masks.values():
            _remove(folders, _by_folder(paths_of(named.listing.folders)))
        _remove(folders, self._apart)
        brushes = _brushes_in(folders)
        self._brushes += paths_of(brushes)
        _remove(folders, brushes)
        roles = roles_of(self._root, folders, top)
        if not any(role.may_hold_images for role in roles.values()):  # graphics in label_0 and label_1, say
            roles = {folder: role._replace(kind=None) for folder, role in roles.items()}
        files = _Separated({}, {}, roles)
        overlays = {}
        for folder, names in folders.items():
            if roles[folder].may_hold_images:
                files.images[folder] = names
            elif roles[folder].kind == "masks":
                files.masks[folder] = names
            else:
                overlays[folder] = names
        self.left_out[_OVERLAYS] += paths_of(overlays)
        _move_to_masks(files, marked_masks(self._root, files.images))
        if top.split is None and not self._named_masks:  # nothing is guessed once the user has named folders
            _move_to_masks(files, unmarked_masks(self._root, files.images))
        return files

    def _by_split(self, files: _Separated) -> dict[str, _FilesByFolder]:
        """Give each folder of images to its split. A folder that names no split is for training, if no other is."""
        roles = {folder: files.roles[folder] for folder in files.images}
        has_train = any(role.split == "train" for role in roles.values())
        splits_with_kinds = {role.split for role in roles.values() if role.kind is not None}
        splits: dict[str, _FilesByFolder] = defaultdict(dict)
        for folder, names in files.images.items():
            role = roles[folder]
            reason = None
            if role.split is None and has_train:
                reason = _OUTSIDE_SPLITS
            elif files.masks and role.kind is None and role.split in splits_with_kinds:
                reason = _OUTSIDE_KINDS
            if reason is None and role.split is None and (by_name := _splits_by_name(names)):
                for split, own in by_name.items():
                    splits[split][folder] = own
            elif reason is None or words.has_any(words.words_of(folder), words.UNLABELLED):
                splits[role.split or "train"][folder] = names
            else:
                self.left_out[reason] += paths_in(folder, names)
        return splits

    def _leave_out_stray_shards(self, folders: _FilesByFolder) -> None:
        """Take the shards from a split's folders, unless the split has nothing but shards."""
        shards = {
            folder: set(filter(formats.is_shard, names)) for folder, names in folders.items() if _has_shard(names)
        }
        if sum(map(len, shards.values())) < sum(map(len, folders.values())):
            self.left_out[_STRAY_SHARDS] += sorted(paths_of(shards))
            _remove(folders, shards)

    def _match_all(self, files: _Separated, splits: Mapping[str, Folders]) -> None:
        """Match the images with the masks that were found, but in a split with named masks with those masks alone."""
        images = dict(files.images)
        named_splits = [split for split in self._named_masks if split in splits]
        for split in named_splits:
            _remove(images, {folder: set(names) for folder, names in splits[split].items()})
        masks = {}
        for folder, names in files.masks.items():
            if files.roles[folder].split in self._named_masks:
                self.left_out[_OVERLAYS] += paths_in(folder, names)
            else:
                masks[folder] = names
        self._match(images, masks, files.roles)

        for split in named_splits:
            base, listing = self._named_masks[split]
            roles = {folder: Role(place=tuple(folder.removeprefix(base).split("/")[:-1])) for folder in listing.folders}
            self._match(splits[split], listing.folders, files.roles, roles)

    def _match(
        self, images: Folders, masks: Folders, roles: Mapping[str, Role], named_roles: Mapping[str, Role] | None = None
    ) -> None:
        """Note which masks each image has, and leave out those that no image has."""
        matches = match_masks(images, masks, roles, named_roles or roles, are_named=named_roles is not None)
        by_kind, unmatched, overlays, of_lone_images = matches
        self.left_out[_UNMATCHED] += unmatched
        self.left_out[_OVERLAYS] += overlays
        self._matches.of_lone_images.update(of_lone_images)
        for kind, masks_by_image in by_kind.items():
            self._matches.by_kind[kind] |= masks_by_image

    def _settle_labels(self) -> None:
        """Take the masks that were matched, or else a labelling tool's files."""
        by_kind = {kind: masks for kind, masks in self._matches.by_kind.items() if masks}
        labels = class_labels(self._root, by_kind, self._options.kind) if by_kind else self._labels_without_masks()
        if labels is not None:
            self.masks, self.reader = labels
        else:
            self._choose_masks(by_kind)
        self.left_out[_OVERLAYS] += self._brushes

    def _labels_without_masks(self) -> Labels | None:
        if labels := object_labels(self._root, self._matches.of_lone_images):
            used = {path for paths in self._matches.of_lone_images.values() for path in paths}
            self.left_out[_UNMATCHED] = [path for path in self.left_out[_UNMATCHED] if path not in used]
            return labels
        if not self.others and not self._brushes:
            return None
        images = [path for folders in self.images.values() for path in paths_of(folders)]
        others = list(dict.fromkeys(self.others))
        labels = shape_labels(self._root, images, others)
        if labels is None and self._brushes:
            labels = brush_labels(self._root, images, sorted(self._brushes), others)
            self._brushes = []
        return labels

    def _choose_masks(self, by_kind: Mapping[MaskKind, Mapping[str, str]]) -> None:
        """Give each image one mask, and leave out its others."""
        if len(by_kind) == 1:  # there is nothing to choose from, which saves a large set some seconds
            self.masks |= next(iter(by_kind.values()))
            return
        for image, kinds in first_choices(by_kind):
            self.masks[image] = self._choose(image, {kind: by_kind[kind][image] for kind in kinds})
        for masks_by_image in by_kind.values():
            self.left_out[_OVERLAYS] += [mask for image, mask in masks_by_image.items() if self.masks[image] != mask]

    def _choose(self, image: str, candidates: Mapping[MaskKind, str]) -> str:
        """Return one of an image's equally good masks. Of several, only one in a folder called masks can be taken."""
        if len(candidates) == 1:
            return next(iter(candidates.values()))
        paths = " and ".join(str(self._root / mask) for mask in candidates.values())
        if _IN_FOLDER_MASKS not in candidates:
            raise UserError(f"{self._root / image} has more than one mask: {paths}. {_REMEDY}")
        if not self.notes:  # one example is enough
            self.notes.append(f"Of {paths}, the one in masks is taken. {_REMEDY}")
        return candidates[_IN_FOLDER_MASKS]

    def _check(self) -> None:
        """Refuse a set with no training images among its images, and note if most masks have found no image."""
        if self.images and "train" not in self.images:
            raise UserError(
                f"There are no images to train on: {self._root / min(self.bases.values())} has no train folder beside "
                "it. Add one, name it with --data.train_images, or give the images' own folder as the root."
            )
        unmatched = self.left_out[_UNMATCHED]
        if len(unmatched) > len(self.masks):
            example = self._root / unmatched[0]
            self.notes.append(f"No single image has the name of {example}, or of most other masks. {_REMEDY}")

    def _tidy_up(self, were_named: bool) -> None:
        """List each file once. Named folders can overlap, so that one split uses a mask which another has left out."""
        used = set(self.masks.values()) if were_named else set()
        left_out = {}
        for reason, paths in self.left_out.items():
            unused = [path for path in dict.fromkeys(paths) if path not in used]
            if unused:
                left_out[reason] = unused
        self.left_out = left_out
        self.others = list(dict.fromkeys(self.others))


def _move_to_masks(files: _Separated, chosen: Mapping[str, set[str]]) -> None:
    """Take the ``chosen`` files from the images, and add them to the masks."""
    for folder, names in chosen.items():
        if names:
            files.masks[folder] = sorted({*files.masks.get(folder, ()), *names})
    _remove(files.images, chosen)


def _remove(folders: _FilesByFolder, chosen: Mapping[str, set[str]]) -> None:
    """Take the ``chosen`` files from some folders, and drop each folder that is then empty."""
    for folder, names in chosen.items():
        if folder in folders and names:
            folders[folder] = [name for name in folders[folder] if name not in names]
            if not folders[folder]:
                del folders[folder]


def _by_folder(paths: Iterable[str]) -> dict[str, set[str]]:
    """Return the names of some files by their folders."""
    names_by_folder = defaultdict(set)
    for path in paths:
        folder, slash, name = path.rpartition("/")
        names_by_folder[folder + slash].add(name)
    return names_by_folder


def _splits_by_name(names: list[str]) -> _FilesByFolder:
    """Return a folder's files by their splits, if each names one, as train-volume.tif and test-volume.tif do."""
    by_split = defaultdict(list)
    for name in names:
        split = next((split for split, own in words.SPLIT_NAMES.items() if set(own) & set(words.words_of(name))), None)
        if split is None:
            return {}
        by_split[split].append(name)
    return by_split if "train" in by_split and len(by_split) > 1 else {}


def _brushes_in(folders: _FilesByFolder) -> dict[str, set[str]]:
    """Return, by their folders, the files that Label Studio has exported from its brush."""
    likely = {folder: names for folder, names in folders.items() if "-annotation-" in "/".join(names)}
    return {folder: set(filter(BRUSH_FILE.fullmatch, names)) for folder, names in likely.items()}


def _has_shard(names: list[str]) -> bool:
    """Tell whether any name is that of a shard. One search in all names is quicker than a look at each."""
    return f"{formats.SHARD}/" in "/".join([*names, ""]).lower()


def _common_folder(folders: list[str]) -> str:
    common = posixpath.commonpath(folders)
    return f"{common}/" if common else ""
