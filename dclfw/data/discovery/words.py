"""The words by which data sets name their splits, images and masks, and how a name is cut into words."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple


def _table(text: str) -> frozenset[str]:
    return frozenset(text.split())


SPLIT_NAMES = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}
IMAGE = _table("image images img imgs photo photos picture pictures input inputs rgb sat frames original")
MASK = _table(
    "mask masks msk label labels lbl annotation annotations annot anno ann gt gts truth seg segs segmentation "
    "segmentations semantic trimap trimaps manual target targets foreground binary"
)
SURE_OVERLAY = _table(
    "viz visualization visualisation overlay overlays preview previews annotated instance instances panoptic depth "
    "disparity"
)
"""The words of ``OVERLAY`` that do not also name a class of photographs."""
OVERLAY = SURE_OVERLAY | _table("vis object parts edge edges boundary boundaries")
"""The words for pictures that go with an image, but are neither an image nor a mask of classes."""
MARKS = MASK | OVERLAY
"""The words that mark a file as no image."""
SECOND_CHOICE = _table("color colors colour colours colored colormap colormaps rgb coarse")
"""The words for masks that are taken only where there are no others."""
UNLABELLED = _table("unlabeled unlabelled")

_SPLIT_BY_NAME = {name: split for split, names in SPLIT_NAMES.items() for name in names}
_SPLIT_BY_ABBREVIATION = {"tr": "train", "ts": "test", "te": "test"}  # as in imagesTr
_SPLIT_BY_WORD = _SPLIT_BY_NAME | _SPLIT_BY_ABBREVIATION
_FORMATS = _table("png jpg jpeg tif tiff npy")
_FILLERS = _table("dir set data left bit fine class classes id ids ground sem map maps pixel all st nd")
_KNOWN = IMAGE | MARKS | SECOND_CHOICE | _FORMATS | _FILLERS | frozenset(_SPLIT_BY_WORD)

_KNOWN_WORD = re.compile("|".join(sorted(_KNOWN, key=lambda word: (-len(word), word))))  # the longest first
_LETTERS_OR_DIGITS = re.compile(r"[^\W\d_]+|\d+")
_CAMEL_CASE_HUMP = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^A-Z]+")


class StemParts(NamedTuple):
    """The words of a file's stem. "a_7_gtFine_labelIds", "a_7_leftImg8bit" and "mask_a_7" all share a and 7."""

    shared: tuple[str, ...]
    """The words that an image and its mask have in common."""
    marks: tuple[str, ...]
    """The words before and after the shared ones."""


def words_of(name: str) -> list[str]:
    """Cut a name into its words and numbers in lowercase: "leftImg8bit" and "LEFTIMG8BIT" give left, img, 8 and bit."""
    return [word for run in _LETTERS_OR_DIGITS.findall(name) for word in _words_in_run(run)]


def parts_of(stem: str) -> StemParts:
    """Cut a file's stem into its parts. The shared part goes from the first unknown word up to the next mark."""
    words = words_of(stem.replace("8bit", "bit").replace("8BIT", "bit"))  # that 8 is no image's number
    start = 0
    while start < len(words) and words[start] in _KNOWN:
        start += 1
    end = start
    while end < len(words) and words[end] not in MARKS:
        end += 1
    while end > start and words[end - 1] in _KNOWN:
        end -= 1
    return StemParts(tuple(words[start:end]), (*words[:start], *words[end:]))


def has_any(words: Iterable[str], table: frozenset[str]) -> bool:
    """Tell whether any of the words is in a table."""
    return not table.isdisjoint(words)


def is_plain(words: Iterable[str]) -> bool:
    """Tell whether a name has only known words, and numbers."""
    return all(word in _KNOWN or word.isdecimal() for word in words)


def unknown(words: Iterable[str]) -> tuple[str, ...]:
    """Return the words and numbers that say nothing of a split or a kind of file."""
    return tuple(word for word in words if word not in _KNOWN)


def names_images(words: Sequence[str]) -> bool:
    """Tell whether a name has a word for images, and none for a mask or an overlay."""
    return has_any(words, IMAGE) and not has_any(words, MARKS)


def only_names_masks(name: str) -> bool:
    """Tell whether a folder's name only says what kind of masks it holds, as sem_seg and colormaps do."""
    words = words_of(name)
    return is_plain(words) and "left" not in words and has_any(words, MARKS | SECOND_CHOICE)


def kind_words(words: Iterable[str]) -> tuple[str, ...]:
    """Return the words that could tell one kind of mask from another."""
    return tuple(word for word in words if word not in _FORMATS and word not in _SPLIT_BY_WORD)


def split_of(words: Iterable[str]) -> str | None:
    """Return the one split that a folder's words name, if they name one. "trainval" is for training."""
    splits = {_SPLIT_BY_WORD[word] for word in words if word in _SPLIT_BY_WORD}
    if splits == {"train", "val"}:
        return "train"
    return splits.pop() if len(splits) == 1 else None


def is_plain_split(words: Sequence[str]) -> bool:
    """Tell whether a name is that of a split even without another split beside it. test1 and tr may be anything."""
    if not is_plain(words):
        return False
    if has_any(words, IMAGE | MASK):
        return True
    return all(word in _KNOWN and word not in _SPLIT_BY_ABBREVIATION for word in words)


def series_of(words: Iterable[str]) -> tuple[str, ...]:
    """Return what the names of a set's splits have in common. "a. Training" and "b. Testing" have nothing."""
    return tuple(word for word in unknown(words) if len(word) > 1)


def split_of_shard(name: str) -> str:
    """Return the split that a shard's name gives, as in ``in1k-val-003.tar``. Without one, return "train"."""
    words = set(re.split("[^a-z]+", name.lower()))
    for split, names in SPLIT_NAMES.items():
        if words.intersection(names):
            return split
    return "train"


@lru_cache(2**12)
def _words_in_run(run: str) -> tuple[str, ...]:
    """Cut a run of letters into known words if it has only such words, or else at its capitals."""
    known_words = _KNOWN_WORD.findall(run.lower())
    if "".join(known_words) == run.lower():
        return tuple(known_words)
    humps = _CAMEL_CASE_HUMP.findall(run)
    if len(humps) <= 1:
        return (run.lower(),)
    return tuple(word for hump in humps for word in _words_in_run(hump))
