"""Finding the masks that lie among the images."""

import shlex
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

from dclfw.data import decode, words
from dclfw.data.masks import looks_like_a_mask
from dclfw.data.roles import are_masks
from dclfw.data.source import evenly_spaced
from dclfw.errors import UserError

Folders = Mapping[str, Sequence[str]]
"""The sorted names of the files in each folder."""

FLAGS = "--data.train_images, --data.train_masks, --data.val_images and --data.val_masks"
_MARKS = words.MASK | words.OTHER
_SHORTEST_MARKS = [word for word in _MARKS if not any(other != word and other in word for other in _MARKS)]
_FOLDERS, _FILES, _SIBLINGS, _EXAMPLES, _KINDS = 32, 16, 8, 3, 8  # how far the search for twins goes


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

    A photograph may be called gas_mask.jpg. So a mark counts if an image has the rest of the name, or by the pixels.
    """
    found: dict[tuple[tuple[str, ...], bool], list[tuple[str, str]]] = defaultdict(list)
    paired = set()
    for folder, names in folders.items():
        text = "/".join(names).lower()
        present = [word for word in _SHORTEST_MARKS if word in text]
        lowered = text.split("/") if present else []
        chosen = {name for word in present for name, own in zip(names, lowered, strict=True) if word in own}
        parts = {name: words.parts_of(stem_of(name)) for name in sorted(chosen)}
        marked = {name: own for name, own in parts.items() if _MARKS.intersection(own[1])}
        unmarked = {words.parts_of(stem_of(name))[0] for name in names if name not in marked} if marked else set()
        for name, (shared, marks) in marked.items():
            kind = tuple(word for word in marks if not word.isdecimal()), _is_lossy(name)
            found[kind].append((folder, name))
            paired |= {kind} if shared in unmarked else set()
    result = defaultdict(set)
    for (marks, is_lossy), files in found.items():
        is_certain = (marks, is_lossy) in paired and (not is_lossy or bool(words.OTHER.intersection(marks)))
        some = [root.joinpath(*files[place]) for place in evenly_spaced(len(files), _FILES)]
        if is_certain or (words.MASK.intersection(marks) and are_masks(some)):
            for folder, name in files:
                result[folder].add(name)
    return result


def unmarked_masks(root: Path, folders: Folders) -> dict[str, set[str]]:
    """Return the masks that no known word marks: files that look like one, and are named after a photograph.

    Beside their images they are taken as masks. In another folder they might be images of another kind.
    """
    result: dict[str, set[str]] = defaultdict(set)
    for twins in _sampled_twins(folders):
        if not all(_is_pair(root, twin) for twin in twins[:_EXAMPLES]):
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
    """Return examples of the commonest ways in which a lossless file is named after another, by their names alone."""
    examples: dict[str, list[Twin]] = defaultdict(list)
    children: dict[str, list[str]] = defaultdict(list)
    for folder in sorted({path for own in folders for path in _way_to(own)[1:]}):
        children[_way_to(folder)[-2]].append(folder)
    paths = list(folders)
    for folder in (paths[place] for place in evenly_spaced(len(paths), _FOLDERS)):
        names, text = folders[folder], "/".join(folders[folder]).lower()
        if sum(text.count(suffix) for suffix in decode.JPEG[:2]) >= len(names):
            continue
        lossless = [name for name in names if not _is_lossy(name)]
        for place in evenly_spaced(len(lossless), _FILES):
            for name in lossless[place : place + 2]:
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
    stem = stem_of(name)
    cut = max(map(stem.rfind, "_-. "))
    others = {folder: ""}
    for parent, own in pairwise(_way_to(folder)):
        others |= {sibling + folder[len(own) :]: own for sibling in children[parent][:_SIBLINGS] if sibling != own}
    for other, difference in others.items():
        names = folders.get(other, ())
        for start in (stem, stem[:cut])[: 1 + (cut > 0 and not stem[cut + 1 :].isdecimal())]:
            first = bisect_left(names, f"{start}.")
            for found in names[first : first + 3]:
                if stem_of(found) == start and other + found != folder + name:
                    yield f"{difference}>{name[len(start) :]}", Twin(folder + name, other + found)


def _is_pair(root: Path, twin: Twin) -> bool:
    mask, image = root / twin.mask, root / twin.image
    is_pair = looks_like_a_mask(mask) and looks_like_a_mask(image) is False
    return bool(is_pair) and decode.upright_size(mask) == decode.upright_size(image)


def _is_lossy(name: str) -> bool:
    return name.lower().endswith(decode.JPEG)
