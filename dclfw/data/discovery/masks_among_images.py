"""Finding the masks that are in no folder for masks: by a word in their names, or else by their pixels."""

import shlex
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.data.discovery import words
from dclfw.data.discovery.folder_roles import Folders
from dclfw.data.discovery.mask_likeness import Likeness, likeness_of, usual_likeness
from dclfw.data.discovery.named_folders import FLAGS
from dclfw.data.discovery.stems import starts_of, stem_of
from dclfw.data.files import decode, formats

_DIGITS_TO_ZERO = str.maketrans("123456789", "000000000")
_EXAMPLES = 6  # how many files of a group are opened

# How far the search goes for twins, which are a file and the one that it is named after.
_MOST_FOLDERS = 32
_MOST_FILES_PER_FOLDER = 16
_MOST_SIBLING_FOLDERS = 8
_MOST_FILES_PER_STEM = 3
_MOST_NAMING_PATTERNS = 16


class _Marking(NamedTuple):
    """What a group of marked files has in common. The files of a group are judged together."""

    marks: tuple[str, ...]
    is_lossy: bool


class _Pattern(NamedTuple):
    """How the path of a possible mask differs from that of its image. The folders are empty if the two share one."""

    mask_folder: str
    image_folder: str
    ending: str


class _Twin(NamedTuple):
    """The paths of a file that might be a mask, and of the file that it is named after."""

    mask: str
    image: str

    @property
    def ending(self) -> str | None:
        """What follows the image's stem in the mask's name, if the two are in one folder."""
        stem = stem_of(self.image)
        if not self.mask.startswith(stem):
            return None
        ending = self.mask.removeprefix(stem)
        return None if "/" in ending else ending


def marked_masks(root: Path, folders: Folders) -> dict[str, set[str]]:
    """Return, for each folder, the files that a word such as "mask" in their names marks as masks or overlays.

    A photograph may be called gas_mask.jpg, so the pixels must agree. An overlay must be named after an image.
    """
    groups: dict[_Marking, list[tuple[str, str]]] = defaultdict(list)
    named_after_others = set()
    has_mark = cache(_has_mark)
    for folder, names in folders.items():
        marked_names = _marked_names(names, has_mark)
        if not marked_names:
            continue
        stems = set(map(stem_of, names))
        for name in marked_names:
            marks = tuple(word for word in words.parts_of(stem_of(name)).marks if not word.isdecimal())
            marking = _Marking(marks, formats.is_lossy(name))
            groups[marking].append((folder, name))
            shorter_stems = starts_of(stem_of(name))[1:]  # the first is the whole stem
            if any(start in stems for start in shorter_stems):
                named_after_others.add(marking)
    masks = defaultdict(set)
    for marking, files in groups.items():
        examples = [root.joinpath(*files[index]) for index in evenly_spaced(len(files), _EXAMPLES)]
        if _are_masks_or_overlays(marking.marks, examples, marking in named_after_others):
            for folder, name in files:
                masks[folder].add(name)
    return masks


def unmarked_masks(root: Path, folders: Folders) -> dict[str, set[str]]:
    """Return, for each folder, the files that no word marks, but that look like masks and are named after photographs.

    Beside their images they are taken as masks. In another folder they might be images of another kind, so the user is
    asked to name the folders.
    """
    masks: dict[str, set[str]] = defaultdict(set)
    likeness = cache(likeness_of)
    for sampled in _sampled_twins(folders):
        examples = [sampled[place] for place in evenly_spaced(len(sampled), _EXAMPLES)]
        twins = [twin for twin in examples if _is_mask_of_photo(root, twin, likeness)]
        if 3 * len(twins) < 2 * len(examples):
            continue
        ending = twins[0].ending
        if ending is not None:
            with_ending = {folder: _with_ending(names, ending) for folder, names in folders.items()}
            if sum(map(len, with_ending.values())) > 1:  # one such file may be chance
                lone = [folder + min(names) for folder, names in with_ending.items() if len(names) == 1]
                judged = [*(twin.mask for twin in examples), *(lone if len(lone) <= _EXAMPLES else ())]
                strays = {path for path in judged if likeness(root / path) == Likeness.PHOTO}
                for folder, names in with_ending.items():
                    masks[folder] |= {name for name in names if folder + name not in strays}
        elif len(twins) > 1:
            raise _unnamed_folders_error(root, twins)
    return masks


def _has_mark(name: str) -> bool:
    """Tell whether a name in lowercase has a word for a mask or an overlay."""
    might_have_one = any(mark in name for mark in words.MARKS)  # which is quicker than cutting it into words
    return might_have_one and words.has_any(words.words_of(name), words.MARKS)


def _marked_names(names: Sequence[str], has_mark: Callable[[str], bool]) -> list[str]:
    """Return the names that have a mark. With all digits made alike, most folders have only a few names to look at."""
    patterns = "/".join(names).translate(_DIGITS_TO_ZERO).lower().split("/")
    marked_patterns = set(filter(has_mark, set(patterns)))
    if not marked_patterns:
        return []
    return [name for name, pattern in zip(names, patterns, strict=True) if pattern in marked_patterns]


def _are_masks_or_overlays(marks: Sequence[str], examples: Sequence[Path], are_named_after_others: bool) -> bool:
    """Judge a group of marked files. The more the names say, the less the pixels must look like a mask."""
    says_mask = words.has_any(marks, words.MASK)
    if words.has_any(marks, words.SURE_OVERLAY) and (says_mask or are_named_after_others):
        return True
    if not says_mask:
        needed = Likeness.FLAT
    elif are_named_after_others:
        needed = Likeness.GRAY
    else:
        needed = Likeness.FEW_VALUES
    likeness = usual_likeness(examples)
    return likeness is not None and likeness >= needed


def _sampled_twins(folders: Folders) -> list[list[_Twin]]:
    """Return examples of each of the commonest patterns by which a file is named after another. No file is opened."""
    subfolders = _subfolders_of(folders)
    examples: dict[_Pattern, list[_Twin]] = defaultdict(list)
    for folder, name in _sampled_files(folders):
        for pattern, twin in _twins_of(folder, name, folders, subfolders):
            if twin not in examples[pattern]:
                examples[pattern].append(twin)
    return sorted(examples.values(), key=len, reverse=True)[:_MOST_NAMING_PATTERNS]


def _sampled_files(folders: Folders) -> Iterator[tuple[str, str]]:
    """Yield the folders and names of some files. They come in twos, as images and masks may take turns in a folder."""
    paths = list(folders)
    for folder_index in evenly_spaced(len(paths), _MOST_FOLDERS):
        folder = paths[folder_index]
        names = folders[folder]
        for index in evenly_spaced(len(names), _MOST_FILES_PER_FOLDER):
            for name in names[index : index + 2]:
                yield folder, name


def _subfolders_of(folders: Folders) -> dict[str, list[str]]:
    """Return the sorted paths of the direct subfolders of each folder."""
    subfolders = defaultdict(set)
    for folder in folders:
        for parent, child in pairwise(_way_to(folder)):
            subfolders[parent].add(child)
    return {parent: sorted(children) for parent, children in subfolders.items()}


def _way_to(folder: str) -> list[str]:
    """Return the paths of the root, of the folders between the root and ``folder``, and of ``folder``."""
    return list(accumulate((f"{name}/" for name in folder.split("/")[:-1]), initial=""))


def _twins_of(
    folder: str, name: str, folders: Folders, subfolders: Mapping[str, list[str]]
) -> Iterator[tuple[_Pattern, _Twin]]:
    """Yield the files that a file may be named after, each with the pattern by which the two paths differ.

    Such a file has the stem of ``name`` or its first part, in ``folder`` or in a folder that differs in one name.
    """
    differences = {folder: ("", "")}
    for parent, child in pairwise(_way_to(folder)):
        for sibling in subfolders[parent][:_MOST_SIBLING_FOLDERS]:
            if sibling != child:
                differences[sibling + folder.removeprefix(child)] = (child, sibling)
    for other_folder, difference in differences.items():
        other_names = folders.get(other_folder, ())
        for start in starts_of(stem_of(name)):
            first = bisect_left(other_names, f"{start}.")
            for other_name in other_names[first : first + _MOST_FILES_PER_STEM]:
                twin = _Twin(folder + name, other_folder + other_name)
                if stem_of(other_name) == start and twin.mask != twin.image:
                    yield _Pattern(*difference, name.removeprefix(start)), twin


def _is_mask_of_photo(root: Path, twin: _Twin, likeness: Callable[[Path], Likeness | None]) -> bool:
    mask = root / twin.mask
    image = root / twin.image
    if likeness(mask) != Likeness.FLAT or likeness(image) in (None, Likeness.FLAT):
        return False
    return decode.upright_size(mask) == decode.upright_size(image)


def _with_ending(names: Sequence[str], ending: str) -> set[str]:
    """Return the names that are another file's stem followed by ``ending``."""
    stems = {stem_of(name) for name in names if not name.endswith(ending)}
    return {name for name in names if name.endswith(ending) and name.removesuffix(ending) in stems}


def _unnamed_folders_error(root: Path, twins: Sequence[_Twin]) -> UserError:
    twin = next((twin for twin in twins if "train" in twin.image.lower()), twins[0])
    mask_folder = shlex.quote(twin.mask.rpartition("/")[0] or ".")
    image_folder = shlex.quote(twin.image.rpartition("/")[0] or ".")
    return UserError(
        f"{root / twin.mask} looks like the mask of {root / twin.image}, but no folder's name says so. "
        f"Name the folders of each split with {FLAGS}, as in --data.train_images {image_folder} "
        f"--data.train_masks {mask_folder}. If all are images, give --data.train_images . alone."
    )
