"""Giving each image its mask, by their places and names."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from dclfw.data import decode, words
from dclfw.data.beside import Folders, stem_of
from dclfw.data.roles import Role

Kind = tuple[str, ...]
"""The words that tell one set of masks from another, such as gt, fine, label and ids."""


class Pairing(NamedTuple):
    kinds: dict[Kind, dict[str, str]]
    """For each kind of class masks, the mask of each image that has one."""
    unpaired: list[str]
    other: list[str]
    """Overlays, instance maps and the like."""


class _Index:
    """The images of some folders by their stems. A stem that several have stands for none."""

    def __init__(self, images: Folders, folders: list[str]) -> None:
        self._paths = [folder + name for folder in folders for name in images[folder]]
        self._by_stem = self._by(lambda stem: stem)

    @cached_property
    def _by_words(self) -> dict[object, list[str]]:
        return self._by(lambda stem: words.parts_of(stem)[0])

    def find(self, stem: str) -> tuple[list[str], tuple[str, ...]]:
        """Return the images that a mask with this stem is for, and the words by which its name differs."""
        if stem in self._by_stem:
            return self._by_stem[stem], ()
        shared, marks = words.parts_of(stem)
        # A last word of the data set's own, as in 0001_L. A number would be part of another image's name.
        for count in range(len(shared), max(-1, len(shared) - 3), -1):
            if any(word.isdecimal() for word in shared[count:]) or (not count and shared):
                break
            if shared[:count] in self._by_words:
                return self._by_words[shared[:count]], (*shared[count:], *marks)
        return [], marks

    def _by(self, key_of: object) -> dict[object, list[str]]:
        found = defaultdict(list)
        for path in self._paths:
            found[key_of(stem_of(path.rpartition("/")[2]))].append(path)  # type: ignore[operator]
        # Files that differ in their format alone are one image, and share its mask.
        return {key: paths if len(set(map(stem_of, paths))) == 1 else [] for key, paths in found.items()}


def pair(images: Folders, image_roles: Mapping[str, Role], masks: Folders, mask_roles: Mapping[str, Role]) -> Pairing:
    """Pair the files of two sets of folders. A mask's image is sought in its place first, and in no other split."""
    places = defaultdict(list)
    for folder in images if masks else ():
        places[image_roles[folder].place].append(folder)
    indices: dict[object, _Index] = {}
    result = Pairing(defaultdict(dict), [], [])
    for folder, names in masks.items():
        role = mask_roles[folder]
        key = folder if folder in images else (role.split, role.place if role.place in places else None)
        if key not in indices:
            near = [folder] if folder in images else places.get(role.place) or list(images)
            same = [own for own in near if role.split is None or image_roles[own].split in (role.split, None)]
            indices[key] = _Index(images, same)
        # Where its place is no image's, that may be all that tells one kind of masks from another.
        place = () if folder in images or role.place in places else role.place[:1]
        for name in sorted(names, key=_preference):
            found, marks = indices[key].find(stem_of(name))
            kind = (*role.marks, *place, *(word for word in marks if word not in words.IMAGE - {"rgb"}))
            if words.OTHER.intersection(kind):
                result.other.append(folder + name)
            elif not found:
                result.unpaired.append(folder + name)
            elif found[0] in result.kinds[kind]:
                result.other.append(folder + name)
            else:
                result.kinds[kind] |= dict.fromkeys(found, folder + name)
    return result


def rivals(kinds: Mapping[Kind, Mapping[str, str]]) -> Iterator[tuple[str, list[Kind]]]:
    """Yield each image that has a mask, with the kinds that are first choice for it."""
    found = defaultdict(list)
    for kind, masks in sorted(kinds.items(), key=lambda item: (_rank(item[0]), item[0])):
        for image in masks:
            found[image].append(kind)
    for image, own in found.items():
        # A further mask, such as x_mask_1 beside x_mask, is no rival.
        yield (
            image,
            [
                kind
                for kind in own
                if _rank(kind) == _rank(own[0]) and not (kind and kind[-1].isdecimal() and kind[:-1] in own)
            ],
        )


def _rank(kind: Kind) -> tuple[bool, bool]:
    """Put masks in color or coarse ones last, and Cityscapes' trainIds first."""
    return bool(words.SECOND_CHOICE.intersection(kind)), not ("train" in kind and {"id", "ids"}.intersection(kind))


def _preference(name: str) -> tuple[bool, bool]:
    return name.lower().endswith(decode.JPEG), not name.lower().endswith(".png")
