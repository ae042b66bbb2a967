"""Giving each image its mask, by the places and the names of the two."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import NamedTuple

from dclfw.data.discovery import words
from dclfw.data.discovery.folder_roles import Folders, Role
from dclfw.data.discovery.stems import LAST_PIECE, starts_of, stem_of
from dclfw.data.files import formats
from dclfw.data.files.listing import paths_in

MaskKind = tuple[str, ...]
"""The words that tell one set of masks from another, such as gt, fine, label and ids."""


class Matches(NamedTuple):
    """What has become of some masks. All files are given by their paths."""

    by_kind: dict[MaskKind, dict[str, str]]
    """For each kind of class masks, the mask of each image that has one."""
    unmatched: list[str]
    """The masks for which no image was found."""
    overlays: list[str]
    """Overlays, instance maps, further copies of a mask, and the like."""
    of_lone_images: dict[str, list[str]]
    """The masks of any names, for each image that has a folder of them to itself."""


def match_masks(
    images: Folders, masks: Folders, image_roles: Mapping[str, Role], mask_roles: Mapping[str, Role], are_named: bool
) -> Matches:
    """Match masks with images. A mask's image is sought in the mask's place, and in no other split.

    Masks that the user has named may share only their numbers with their images.
    """
    matches = Matches(defaultdict(dict), [], [], {})
    if not masks:
        return matches
    folders_by_place = defaultdict(list)
    for folder in images:
        folders_by_place[image_roles[folder].place].append(folder)
    index_of = cache(partial(_ImageIndex, images))
    for folder, names in masks.items():
        role = mask_roles[folder]
        kind: MaskKind = role.marks if role.kind == "masks" else ()
        if folder in images:
            image_folders = [folder]
        else:
            image_folders, further_names = _image_folders_for(role, folders_by_place, image_roles)
            are_few = sum(len(images[own]) for own in image_folders) < len(names) / 2
            if are_few and not role.place and not index_of(tuple(image_folders)).has_any(names):  # they are strays
                deeper = {place: own for place, own in folders_by_place.items() if place}
                image_folders, further_names = _image_folders_for(role, deeper, image_roles)
            kind += words.kind_words(words.words_of(" ".join(further_names)))

        if len(image_folders) == 1 and not words.has_any(kind, words.OVERLAY):
            # The usual case takes a tenth of the time this way.
            mirrored = _mirrored(image_folders[0], images[image_folders[0]], folder, names)
            if mirrored and matches.by_kind[kind].keys().isdisjoint(mirrored):
                matches.by_kind[kind] |= mirrored
                continue

        unmatched = len(matches.unmatched)
        _match_by_name(matches, folder, sorted(names, key=_format_rank), index_of(tuple(image_folders)), kind)
        has_no_match = len(matches.unmatched) - unmatched == len(names)
        if are_named and has_no_match and (by_numbers := index_of(tuple(image_folders)).by_numbers(names)):
            del matches.unmatched[unmatched:]
            matches.by_kind[kind] |= {image: folder + name for image, name in by_numbers.items()}
        is_for_one = role.place and len(image_folders) == 1 and len(images[image_folders[0]]) == 1
        if is_for_one and has_no_match:
            matches.of_lone_images[image_folders[0] + images[image_folders[0]][0]] = paths_in(folder, names)
    return matches


def first_choices(by_kind: Mapping[MaskKind, Mapping[str, str]]) -> Iterator[tuple[str, list[MaskKind]]]:
    """Yield each image that has a mask, with the best kind of its masks and with all kinds that are as good."""
    kinds_by_image = defaultdict(list)
    for kind in sorted(by_kind, key=lambda kind: (_kind_rank(kind), kind)):
        for image in by_kind[kind]:
            kinds_by_image[image].append(kind)
    for image, kinds in kinds_by_image.items():
        best, *others = kinds
        as_good = [kind for kind in others if _kind_rank(kind) == _kind_rank(best) and not _is_further(kind, kinds)]
        yield image, [best, *as_good]


class _ImageIndex:
    """The paths of the images in some folders, by their names. A name that several images have stands for none."""

    def __init__(self, images: Folders, folders: Sequence[str]) -> None:
        self._files = [(folder + name, stem_of(name)) for folder in folders for name in images[folder]]
        self.by_stem: dict[Hashable, list[str]] = {stem: [path] for path, stem in self._files}
        if len(self.by_stem) < len(self._files):
            self.by_stem = self._by(lambda stem: stem)

    def by_numbers(self, masks: Sequence[str]) -> dict[str, str]:
        """Return each image's mask, if every mask has the numbers of one image, as man_seg007 has those of t007."""

        def numbers_in(stem: str) -> tuple[int, ...]:
            return tuple(int(word) for word in words.words_of(stem) if word.isdecimal())

        images = self._by(numbers_in)
        if len(self._files) > 1:  # to have no number says nothing, but a lone image can only have the lone mask
            images.pop((), None)
        found = {image: name for name in masks for image in images.get(numbers_in(stem_of(name)), [])[:1]}
        return found if len(found) == len(masks) else {}

    def has_any(self, masks: Sequence[str]) -> bool:
        """Tell whether any of some masks is named after an image."""
        return any(stem_of(name) in self.by_stem or self.find(stem_of(name))[0] for name in masks)

    def find(self, stem: str) -> tuple[list[str], MaskKind]:
        """Return the images for a mask whose stem no image has, and the words by which the mask's name differs."""
        shared, marks = words.parts_of(stem)
        if shared in self._by_shared_words:
            return self._by_shared_words[shared], marks
        stem_words = words.words_of(stem)
        unknown = words.unknown(stem_words)
        if unknown in self._by_unknown_words:
            return self._by_unknown_words[unknown], tuple(word for word in stem_words if word not in unknown)
        for start in starts_of(stem):  # the mask's last words may be the data set's own, as in 0001_L
            images = self.by_stem.get(start) or self._by_start.get(start)
            if images:
                return images, tuple(words.words_of(stem.removeprefix(start)))
        return [], marks

    @cached_property
    def _by_shared_words(self) -> dict[Hashable, list[str]]:
        return self._by(lambda stem: words.parts_of(stem).shared)

    @cached_property
    def _by_unknown_words(self) -> dict[Hashable, list[str]]:
        return self._by(lambda stem: words.unknown(words.words_of(stem)))

    @cached_property
    def _by_start(self) -> dict[Hashable, list[str]]:
        """The images by their stems without a last piece that all of them have, such as nnU-Net's _0000."""
        stems = {stem for _, stem in self._files}
        last_pieces = {match["piece"] if match else "" for match in map(LAST_PIECE.fullmatch, stems)}
        if len(stems) < 2 or len(last_pieces) > 1 or "" in last_pieces:
            return {}
        (last_piece,) = last_pieces
        return self._by(lambda stem: stem.removesuffix(last_piece).rstrip("_-. "))

    def _by(self, key_of_stem: Callable[[str], Hashable]) -> dict[Hashable, list[str]]:
        """Return the images by a key. Files that differ in their format alone are one image, and share its mask."""
        paths_by_key = defaultdict(list)
        for path, stem in self._files:
            paths_by_key[key_of_stem(stem)].append(path)
        for paths in paths_by_key.values():
            if len(set(map(stem_of, paths))) > 1:
                paths.clear()
        return dict(paths_by_key)


def _image_folders_for(
    role: Role, folders_by_place: Mapping[tuple[str, ...], list[str]], image_roles: Mapping[str, Role]
) -> tuple[list[str], tuple[str, ...]]:
    """Return the folders of images that masks with a role can be for, and the names that only the masks' path has."""

    def in_split(folders: list[str]) -> list[str]:
        return [folder for folder in folders if role.split is None or image_roles[folder].split in (role.split, None)]

    folders = in_split(folders_by_place.get(role.place, []))
    if folders:
        with_same_tag = [folder for folder in folders if image_roles[folder].tag == role.tag]
        return with_same_tag or folders, ()
    # One side may be deeper than the other: raw/city with masks/city, or images with labels/sem_seg/masks.
    mask_place = [name for name in role.place if not words.only_names_masks(name)]
    for place, folders_there in folders_by_place.items():
        if _end_alike(mask_place, place):
            folders += in_split(folders_there)
    image_names = {name.casefold() for folder in folders for name in image_roles[folder].place}
    return folders, tuple(name for name in role.place if name.casefold() not in image_names)


def _end_alike(first: Sequence[str], second: Sequence[str]) -> bool:
    """Tell whether the longer of two places ends with the shorter one."""
    name_pairs = zip(reversed(first), reversed(second), strict=False)
    return all(one.casefold() == other.casefold() for one, other in name_pairs)


def _mirrored(image_folder: str, images: Sequence[str], mask_folder: str, masks: Sequence[str]) -> dict[str, str]:
    """Return each image's mask if two folders' names differ in their extension alone, and otherwise no masks."""
    image_extension = images[0].removeprefix(stem_of(images[0]))
    mask_extension = masks[0].removeprefix(stem_of(masks[0]))
    renamed_images = "/".join([*images, ""]).replace(f"{image_extension}/", f"{mask_extension}/")
    if renamed_images != "/".join([*masks, ""]):
        return {}
    return dict(zip(paths_in(image_folder, images), paths_in(mask_folder, masks), strict=True))


def _match_by_name(matches: Matches, folder: str, names: list[str], index: _ImageIndex, folder_kind: MaskKind) -> None:
    """Add the masks of one folder to ``matches``. Of two masks of one kind for an image, the first is taken."""
    some_have_an_images_stem = any(stem_of(name) in index.by_stem for name in names)
    for name in names:
        kind = folder_kind
        images = index.by_stem.get(stem_of(name))
        if images is None:
            images, marks = index.find(stem_of(name))
            kind += tuple(word for word in marks if word not in words.IMAGE or word == "rgb")
            if some_have_an_images_stem and not words.is_plain(marks):  # it is the mask of an image that is absent
                images = []
        if words.has_any(kind, words.OVERLAY):
            matches.overlays.append(folder + name)
        elif not images:
            matches.unmatched.append(folder + name)
        elif images[0] in matches.by_kind[kind]:
            matches.overlays.append(folder + name)
        else:
            for image in images:
                matches.by_kind[kind][image] = folder + name


def _is_further(kind: MaskKind, kinds: Sequence[MaskKind]) -> bool:
    """Tell whether a kind is another of the ``kinds`` with a number, as x_mask_1 is a further mask beside x_mask."""
    return bool(kind) and kind[-1].isdecimal() and kind[:-1] in kinds


def _kind_rank(kind: MaskKind) -> tuple[bool, bool]:
    """Return a key that puts masks in color or coarse ones last, and Cityscapes' trainIds first."""
    is_train_ids = "train" in kind and ("id" in kind or "ids" in kind)
    return words.has_any(kind, words.SECOND_CHOICE), not is_train_ids


def _format_rank(name: str) -> int:
    """Return a key that puts PNGs first and JPEGs last."""
    if name.endswith(".png"):
        return 0
    return 2 if formats.is_lossy(name) else 1
