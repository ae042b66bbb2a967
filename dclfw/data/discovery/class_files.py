"""Telling whether an image's several masks are one for each class, as in ``masks/rust`` and ``masks/mildew``."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.data.discovery import words
from dclfw.data.discovery.mask_matching import MaskKind
from dclfw.data.discovery.shape_files import Labels
from dclfw.data.discovery.stems import stem_of
from dclfw.data.masks import format as mask_format
from dclfw.data.masks.layers import LayerMasks, are_layers

_OPENED_FILES = 3  # of each kind
_OBJECT = "object"
_CLASS_WORDS = frozenset({"class", "classes"})


def class_labels(
    root: Path, by_kind: Mapping[MaskKind, Mapping[str, str]], said: mask_format.MaskKind | None
) -> Labels | None:
    """Return the labels of a set whose kinds of masks are its classes, or None if they are not.

    Args:
        root: The set's folder.
        by_kind: For each kind of masks, the mask of each image that has one.
        said: What the user has said that the masks hold.
    """
    kinds = [kind for kind, masks in by_kind.items() if masks]
    if not _share_a_folder(by_kind) or said not in (None, "per_class"):
        return None
    names = _names_of(kinds, by_kind, said)
    if names is None or (said is None and not all(_are_layers(root, list(by_kind[kind].values())) for kind in kinds)):
        return None
    # Endings such as _expert and _novice, of which no image has both, may as well say who has drawn a mask.
    are_either_or = len(set().union(*by_kind.values())) == sum(map(len, by_kind.values()))
    are_endings = len({min(masks.values()).rpartition("/")[0] for masks in by_kind.values()}) < len(kinds)
    is_open = _differ_in_numbers_only(list(names.values())) or (are_either_or and are_endings)
    if said is None and len(set(names.values())) > 1 and is_open:
        first, second, *_ = (root / min(by_kind[kind].values()) for kind in kinds)
        raise UserError(
            f"{first} and {second} are black and white, and their names do not say whether they show the same class. "
            "If each such folder or ending is a class, give --data.mask_kind per_class. If not, give --data.mask_kind "
            "classes, and where an image has more than one mask, name one with --data.train_masks."
        )
    by_image = defaultdict(list)
    for kind in sorted(kinds):
        for image, path in by_kind[kind].items():
            by_image[image].append((names[kind], path))
    layers = {own[0][1]: own for own in by_image.values()}
    return Labels({image: own[0][1] for image, own in by_image.items()}, partial(LayerMasks, layers=layers))


def object_labels(root: Path, by_image: Mapping[str, list[str]]) -> Labels | None:
    """Return the labels of images that each have a folder of masks: one for each class, or one for each object."""
    paths = [path for own in by_image.values() for path in own]
    if len(by_image) < 2 or not _are_layers(root, paths):
        return None
    names = {path: stem_of(path.rpartition("/")[2]) for path in paths}
    are_classes = 2 * len(set(names.values())) <= len(paths) and not _differ_in_numbers_only(list(names.values()))
    layers = {own[0]: [(names[path] if are_classes else _OBJECT, path) for path in own] for own in by_image.values()}
    return Labels({image: own[0] for image, own in by_image.items()}, partial(LayerMasks, layers=layers))


def _share_a_folder(by_kind: Mapping[MaskKind, Mapping[str, str]]) -> bool:
    """Tell whether the images of some folder have masks of several kinds."""
    if len(by_kind) < 2:
        return False
    folders = [folder for masks in by_kind.values() for folder in {image.rpartition("/")[0] for image in masks}]
    return len(set(folders)) < len(folders)


def _names_of(
    kinds: list[MaskKind], by_kind: Mapping[MaskKind, Mapping[str, str]], said: mask_format.MaskKind | None
) -> dict[MaskKind, str] | None:
    """Return the class of each kind: the words by which it differs. None if those only describe a mask's format."""
    # x_mask_1 beside x_mask is a further object of the same class.
    bases = {kind: kind[:-1] if kind and kind[-1].isdecimal() and kind[:-1] in kinds else kind for kind in kinds}
    if len(set(bases.values())) == 1:
        return dict.fromkeys(kinds, _OBJECT)
    shared = set.intersection(*map(set, bases.values())) - _CLASS_WORDS
    own = {kind: tuple(dict.fromkeys(word for word in base if word not in shared)) for kind, base in bases.items()}
    if said is None and not all(words.unknown(own_words) for own_words in own.values()):
        return None
    folders = zip(*(min(by_kind[kind].values()).split("/")[-2::-1] for kind in kinds), strict=False)
    if distinct := next((names for names in folders if len(set(names)) == len(kinds)), None):
        common = set.intersection(*(set(words.words_of(name)) for name in distinct))
        if not words.has_any(common, words.MASK):  # as in masks_rust, whose own word is the better name
            return dict(zip(kinds, distinct, strict=True))
    return {kind: " ".join(own_words or kind) or _OBJECT for kind, own_words in own.items()}


def _differ_in_numbers_only(names: list[str]) -> bool:
    """Tell whether names such as "1" and "2" may as well count batches or annotators."""
    letters = {tuple(word for word in words.words_of(name) if not word.isdecimal()) for name in names}
    return len(letters) == 1 and _CLASS_WORDS.isdisjoint(letters.pop())


def _are_layers(root: Path, paths: list[str]) -> bool:
    return are_layers(root / paths[place] for place in evenly_spaced(len(paths), _OPENED_FILES))
