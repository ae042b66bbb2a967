"""Finding the masks that lie among the images."""

import re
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
from dclfw.data.discovery.mask_pixels import Look, least_look, look_of
from dclfw.data.discovery.roles import Folders
from dclfw.data.files import decode

FLAGS = "--data.train_images, --data.train_masks, --data.val_images and --data.val_masks"
LAST_PIECE = re.compile(r"(.+?)[_\-. ]+([^_\-. ]+)")
_MARKS = words.MASK | words.OTHER
_DIGITS_ALIKE = str.maketrans("123456789", 9 * "0")
_FOLDERS, _FILES, _SIBLINGS, _EXAMPLES, _KINDS = 32, 16, 8, 3, 16  # how far the search for twins goes


class Twin(NamedTuple):
    """A file that looks like a mask, and the photograph that has its name."""

    mask: str
    image: str

    @property
    def ending(self) -> str | None:
        """What follows the image's stem in the mask's name, if the two are in one folder."""
        stem = stem_of(self.image)
        return self.mask[len(stem) :] if self.mask.startswith(stem) and "/" not in self.mask[len(stem) :] else None


def stem_of(name: str) -> str:
    return name.rpartition(".")[0]


def marked_masks(root: Path, folders: Folders) -> dict[str, set[str]]:
    """Return, for each folder, the files that a word such as "mask" in their names marks as no images.

    A photograph may be called gas_mask.jpg, so the pixels must agree. An overlay must be named after an image.
    """
    found: dict[tuple[tuple[str, ...], bool], list[tuple[str, str]]] = defaultdict(list)
    named_after, has_mark = set(), cache(lambda shape: any(word in shape for word in _MARKS) and words.has_mark(shape))
    for folder, names in folders.items():
        # With all digits alike, most folders have only a few names to look at.
        shapes = "/".join(names).translate(_DIGITS_ALIKE).lower()
        if not any(map(has_mark, set(shapes.split("/")))):
            continue
        chosen = [name for name, shape in zip(names, shapes.split("/"), strict=True) if has_mark(shape)]
        stems = set(map(stem_of, names))
        for name in chosen:
            marks = tuple(word for word in words.parts_of(stem_of(name))[1] if not word.isdecimal())
            found[kind := (marks, _is_lossy(name))].append((folder, name))
            if any(start in stems for start in starts_of(stem_of(name))[1:]):
                named_after.add(kind)
    result = defaultdict(set)
    for kind, files in found.items():
        says_mask, says_overlay = (bool(table.intersection(kind[0])) for table in (words.MASK, words.TELLING))
        least = Look.FLAT if not says_mask else Look.GRAY if kind in named_after else Look.FEW_VALUES
        look = least_look(root.joinpath(*files[place]) for place in evenly_spaced(len(files), _EXAMPLES))
        if (says_overlay and (says_mask or kind in named_after)) or (look is not None and look >= least):
            for folder, name in files:
                result[folder].add(name)
    return result


def unmarked_masks(root: Path, folders: Folders) -> dict[str, set[str]]:
    """Return the masks that no known word marks: files that look like one, and are named after a photograph.

    Beside their images they are taken as masks. In another folder they might be images of another kind.
    """
    result: dict[str, set[str]] = defaultdict(set)
    look = cache(look_of)
    for twins in _sampled_twins(folders):
        if not all(_is_pair(root, twin, look) for twin in twins[:_EXAMPLES]):
            continue
        if (ending := twins[0].ending) is not None:
            found = {folder: _with_ending(names, ending) for folder, names in folders.items()}
            for folder, names in found.items() if sum(map(len, found.values())) > 1 else ():
                result[folder] |= names
        elif len(twins) > 1:
            twin = min(twins, key=lambda twin: "train" not in twin.image.lower())
            mask, image = (path.rpartition("/")[0] or "." for path in twin)
            raise UserError(
                f"{root / twin.mask} looks like the mask of {root / twin.image}, but no folder's name says so. "
                f"Name the folders of each split with {FLAGS}, as in --data.train_images {shlex.quote(image)} "
                f"--data.train_masks {shlex.quote(mask)}. If all are images, give --data.train_images . alone."
            )
    return result


def _sampled_twins(folders: Folders) -> list[list[Twin]]:
    """Return examples of the commonest ways in which a file is named after another, by their names alone."""
    examples: dict[str, list[Twin]] = defaultdict(list)
    children: dict[str, list[str]] = defaultdict(list)
    for folder in sorted({path for own in folders for path in _way_to(own)[1:]}):
        children[_way_to(folder)[-2]].append(folder)
    paths = list(folders)
    for folder in (paths[place] for place in evenly_spaced(len(paths), _FOLDERS)):
        for place in evenly_spaced(len(folders[folder]), _FILES):
            for name in folders[folder][place : place + 2]:
                for key, twin in _twins(folders, children, folder, name):
                    examples[key] += [twin] * (twin not in examples[key])
    return sorted(examples.values(), key=len, reverse=True)[:_KINDS]


def _way_to(folder: str) -> list[str]:
    """Return the root, the folders between it and ``folder``, and that."""
    return list(accumulate((f"{name}/" for name in folder.split("/")[:-1]), initial=""))


def _with_ending(names: Sequence[str], ending: str) -> set[str]:
    stems = {stem_of(name) for name in names if not name.endswith(ending)}
    return {name for name in names if name.endswith(ending) and name[: -len(ending)] in stems}


def _twins(folders: Folders, children: Mapping[str, list[str]], folder: str, name: str) -> Iterator[tuple[str, Twin]]:
    """Yield the files with the stem of ``name`` or its first part, here or in a folder that differs in one name."""
    others = {folder: ""}
    for parent, own in pairwise(_way_to(folder)):
        siblings = (sibling for sibling in children[parent][:_SIBLINGS] if sibling != own)
        others |= {sibling + folder[len(own) :]: f"{own}>{sibling}" for sibling in siblings}
    for other, difference in others.items():
        names = folders.get(other, ())
        for start in starts_of(stem_of(name)):
            first = bisect_left(names, f"{start}.")
            for found in names[first : first + 3]:
                if stem_of(found) == start and other + found != folder + name:
                    yield f"{difference}>{name[len(start) :]}", Twin(folder + name, other + found)


def starts_of(stem: str) -> list[str]:
    """Return a stem, and what is left without its last piece or two. A number there would be part of the name."""
    starts = [stem]
    while len(starts) < 3 and (match := LAST_PIECE.fullmatch(starts[-1])) and not match[2].isdecimal():
        starts.append(match[1])
    return starts


def _is_pair(root: Path, twin: Twin, look: Callable[[Path], Look | None]) -> bool:
    mask, image = root / twin.mask, root / twin.image
    is_pair = look(mask) == Look.FLAT and look(image) not in (None, Look.FLAT)
    return is_pair and decode.upright_size(mask) == decode.upright_size(image)


def _is_lossy(name: str) -> bool:
    return name.lower().endswith(decode.JPEG)
