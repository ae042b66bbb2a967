"""Giving each image its mask, by their places and names."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from dclfw.data.discovery import words
from dclfw.data.discovery.mask_names import LAST_PIECE, starts_of, stem_of
from dclfw.data.discovery.roles import Folders, Role
from dclfw.data.files import decode
from dclfw.data.files.listing import paths_in

Kind = tuple[str, ...]
"""The words that tell one set of masks from another, such as gt, fine, label and ids."""


class Pairing(NamedTuple):
    kinds: dict[Kind, dict[str, str]]
    """For each kind of class masks, the mask of each image that has one."""
    unpaired: list[str]
    other: list[str]
    """Overlays, instance maps and the like."""


class _Index:
    """The images of some folders by their names. A name that several have stands for none."""

    def __init__(self, images: Folders, folders: list[str]) -> None:
        self._files = [(folder, name, name.rpartition(".")[0]) for folder in folders for name in images[folder]]
        self.by_stem = {stem: [folder + name] for folder, name, stem in self._files}
        if len(self.by_stem) < len(self._files):
            self.by_stem = self._by(str)

    def find(self, stem: str) -> tuple[list[str], Kind]:
        """Return the images that a mask is for whose stem is not theirs, and the words by which its name differs."""
        shared, marks = words.parts_of(stem)
        if shared in self._by_shared:
            return self._by_shared[shared], marks
        if (bare := words.unknown(words.words_of(stem))) in self._by_bare:
            return self._by_bare[bare], tuple(word for word in words.words_of(stem) if word not in bare)
        for start in starts_of(stem):  # with last words of the data set's own, as in 0001_L
            if found := self.by_stem.get(start) or self._by_start.get(start):
                return found, tuple(words.words_of(stem[len(start) :]))
        return [], marks

    @cached_property
    def _by_shared(self) -> dict[Hashable, list[str]]:
        return self._by(lambda stem: words.parts_of(stem)[0])

    @cached_property
    def _by_bare(self) -> dict[Hashable, list[str]]:
        return self._by(lambda stem: words.unknown(words.words_of(stem)))

    @cached_property
    def _by_start(self) -> dict[Hashable, list[str]]:
        """By their stems without a last piece that all have, such as nnU-Net's _0000."""
        ends = [*{match[2] if match else "" for match in map(LAST_PIECE.fullmatch, self.by_stem)}]
        is_common = len(ends) == 1 < len(self.by_stem) and ends[0]
        return self._by(lambda stem: stem[: -len(ends[0])].rstrip("_-. ")) if is_common else {}

    def _by(self, key_of: Callable[[str], Hashable]) -> dict:
        found = defaultdict(list)
        for folder, name, stem in self._files:
            found[key_of(stem)].append(folder + name)
        # Files that differ in their format alone are one image, and share its mask.
        return {key: paths if len(set(map(stem_of, paths))) == 1 else [] for key, paths in found.items()}


def pair(images: Folders, masks: Folders, roles: Mapping[str, Role], mask_roles: Mapping[str, Role]) -> Pairing:
    """Pair the files of two sets of folders. A mask's image is sought in its place, and in no other split."""
    places = defaultdict(list)
    for folder in images if masks else ():
        places[roles[folder].place].append(folder)
    indices: dict[tuple[str, ...], _Index] = {}
    result = Pairing(defaultdict(dict), [], [])
    for folder, names in masks.items():
        role = mask_roles[folder]
        near, rest = ([folder], ()) if folder in images else _near(role, places, roles)
        marks = (*role.marks * (role.kind == "masks"), *words.kind_words(words.words_of(" ".join(rest))))
        if len(near) == 1 and not words.OTHER.intersection(marks) and _mirrors(images[near[0]], names):
            found = dict(zip(paths_in(near[0], images[near[0]]), paths_in(folder, names), strict=True))
            if result.kinds[marks].keys().isdisjoint(found):  # the usual case, in a tenth of the time
                result.kinds[marks] |= found
                continue
        if (key := tuple(near)) not in indices:
            indices[key] = _Index(images, near)
        _add(result, folder, sorted(names, key=_preference), indices[key], marks)
    return result


def rivals(kinds: Mapping[Kind, Mapping[str, str]]) -> Iterator[tuple[str, list[Kind]]]:
    """Yield each image that has a mask, with the kinds that are first choice for it."""
    found = defaultdict(list)
    for kind, masks in sorted(kinds.items(), key=lambda item: (_rank(item[0]), item[0])):
        for image in masks:
            found[image].append(kind)
    for image, own in found.items():
        # A further mask, such as x_mask_1 beside x_mask, is no rival.
        further = [kind for kind in own[1:] if kind and kind[-1].isdecimal() and kind[:-1] in own]
        yield image, [kind for kind in own if kind is own[0] or (_rank(kind) == _rank(own[0]) and kind not in further)]


def _near(
    role: Role, places: Mapping[tuple[str, ...], list[str]], roles: Mapping[str, Role]
) -> tuple[list[str], tuple[str, ...]]:
    """Return the folders of images that masks with this role can be for, and the names that only the masks have."""

    def in_split(folders: list[str]) -> list[str]:
        return [own for own in folders if role.split is None or roles[own].split in (role.split, None)]

    if near := in_split(places.get(role.place, [])):
        return [own for own in near if roles[own].tag == role.tag] or near, ()
    # One side may be deeper than the other: raw/city with masks/city, or images with labels/sem_seg/masks.
    own = tuple(name.casefold() for name in role.place if not words.is_label(name))
    for place, folders in places.items():
        other = tuple(name.casefold() for name in place)
        if (common := min(len(own), len(other))) == 0 or own[-common:] == other[-common:]:
            near += in_split(folders)
    known = {name.casefold() for folder in near for name in roles[folder].place}
    return near, tuple(name for name in role.place if name.casefold() not in known)


def _mirrors(images: Sequence[str], masks: Sequence[str]) -> bool:
    """Tell whether two folders' files differ in their extension alone."""
    old, new = (names[0][names[0].rfind(".") :] + "/" for names in (images, masks))
    return "/".join([*images, ""]).replace(old, new) == "/".join([*masks, ""])


def _add(result: Pairing, folder: str, names: list[str], index: _Index, marks: Kind) -> None:
    stems = [name.rpartition(".")[0] for name in names]
    has_exact = any(stem in index.by_stem for stem in stems)
    is_other = bool(words.OTHER.intersection(marks))
    for name, stem in zip(names, stems, strict=True):
        found, kind = index.by_stem.get(stem), marks
        if found is None:
            found, own = index.find(stem)
            kind = (*marks, *(word for word in own if word not in words.IMAGE or word == "rgb"))
            found = [] if has_exact and not words.is_plain(list(own)) else found  # it is named after another image
        if (
            is_other
            or (kind is not marks and words.OTHER.intersection(kind))
            or (found and found[0] in result.kinds[kind])
        ):
            result.other.append(folder + name)
        elif not found:
            result.unpaired.append(folder + name)
        else:
            for image in found:
                result.kinds[kind][image] = folder + name


def _rank(kind: Kind) -> tuple[bool, bool]:
    """Put masks in color or coarse ones last, and Cityscapes' trainIds first."""
    return bool(words.SECOND_CHOICE.intersection(kind)), not ("train" in kind and {"id", "ids"}.intersection(kind))


def _preference(name: str) -> int:
    return 0 if name.endswith(".png") else 1 + name.lower().endswith(decode.JPEG)
