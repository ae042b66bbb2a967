"""The words by which data sets name their splits, images and masks, and how a name is read."""

import re
from collections.abc import Iterable
from functools import lru_cache


def _table(text: str) -> frozenset[str]:
    return frozenset(text.split())


SPLIT_NAMES = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}
IMAGE = _table("image images img imgs photo photos picture pictures input inputs rgb sat frames original")
MASK = _table(
    "mask masks msk label labels lbl annotation annotations annot anno ann gt gts truth seg segs segmentation "
    "segmentations semantic trimap trimaps manual target targets foreground binary"
)
TELLING = _table(
    "viz visualization visualisation overlay overlays preview previews annotated instance instances panoptic depth "
    "disparity"
)
OTHER = TELLING | _table("vis object parts edge edges boundary boundaries")
"""Of pictures that go with an image, but are neither one nor a mask of classes. Some could also name a class."""
SECOND_CHOICE = _table("color colors colour colours colored colormap colormaps rgb coarse")
"""Of masks that are taken only where there are no others."""
UNLABELLED = _table("unlabeled unlabelled")
_ABBREVIATED = {"tr": "train", "ts": "test", "te": "test"}  # as in imagesTr
_FORMATS = _table("png jpg jpeg tif tiff npy")
_FILLERS = _FORMATS | _table("dir set data left bit fine class classes id ids ground sem map maps pixel all st nd")
_SPLITS = {word: split for split, words in SPLIT_NAMES.items() for word in words}
_KNOWN = IMAGE | MASK | OTHER | SECOND_CHOICE | _FILLERS | {*_SPLITS, *_ABBREVIATED}
_MARKS = MASK | OTHER
_WORD = re.compile("|".join(sorted(_KNOWN, key=lambda word: (-len(word), word))))
_RUN = re.compile(r"[^\W\d_]+|\d+")
_HUMP = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^A-Z]+")


def words_of(name: str) -> list[str]:
    """Cut a name into its words and numbers in lowercase: "leftImg8bit" and "LEFTIMG8BIT" give left, img, 8 and bit."""
    return [word for run in _RUN.findall(name) for word in _words_in(run)]


def is_plain(words: list[str]) -> bool:
    """Tell whether a name has only known words, and numbers."""
    return all(word in _KNOWN or word.isdecimal() for word in words)


def is_label(name: str) -> bool:
    """Tell whether a folder's name only says what kind of masks it holds, as sem_seg and colormaps do."""
    return is_plain(own := words_of(name)) and "left" not in own and bool((_MARKS | SECOND_CHOICE).intersection(own))


def split_of(words: list[str]) -> str | None:
    """Return the split that a folder's words name. "trainval" is for training."""
    named = {_SPLITS.get(word) or _ABBREVIATED.get(word) for word in words} - {None}
    return "train" if named == {"train", "val"} else named.pop() if len(named) == 1 else None


def is_plain_split(words: list[str]) -> bool:
    """Tell whether a name is that of a split even without another beside it. test1 and tr may be anything."""
    has_kind = bool((IMAGE | MASK).intersection(words))
    return is_plain(words) and (has_kind or all(word in _KNOWN and word not in _ABBREVIATED for word in words))


def unknown(words: Iterable[str]) -> tuple[str, ...]:
    """Return the words and numbers that say nothing of a split or a kind of file."""
    return tuple(word for word in words if word not in _KNOWN)


def series_of(words: list[str]) -> tuple[str, ...]:
    """Return what the names of a set's splits have in common. "a. Training" and "b. Testing" have nothing."""
    return tuple(word for word in unknown(words) if len(word) > 1)


def has_mark(name: str) -> bool:
    """Tell whether a file's name has a word for a mask or an overlay."""
    return not _MARKS.isdisjoint(words_of(name))


def kind_words(words: list[str]) -> tuple[str, ...]:
    """Return the words that could tell one kind of mask from another."""
    return tuple(word for word in words if word not in _FORMATS.union(_SPLITS, _ABBREVIATED))


def parts_of(stem: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Cut a file's stem into the words that it shares with its image or mask, and the marks before and after them.

    "a_7_gtFine_labelIds", "a_7_leftImg8bit" and "mask_a_7" all share a and 7.
    """
    words = words_of(stem.replace("8bit", "bit").replace("8BIT", "bit"))
    start = next((place for place, word in enumerate(words) if word not in _KNOWN), len(words))
    end = next((place for place in range(start, len(words)) if words[place] in _MARKS), len(words))
    while end > start and words[end - 1] in _KNOWN:
        end -= 1
    return tuple(words[start:end]), (*words[:start], *words[end:])


@lru_cache(2**12)
def _words_in(run: str) -> tuple[str, ...]:
    if "".join(found := _WORD.findall(run.lower())) == run.lower():
        return tuple(found)
    humps = _HUMP.findall(run)
    return tuple(word for hump in humps for word in _words_in(hump)) if len(humps) > 1 else (run.lower(),)


def shards_of(split: str, shards: Iterable[str]) -> list[str]:
    """Return those of one folder's shards that belong to a split, by a word in their names: ``in1k-val-003.tar``."""

    def split_in(name: str) -> str:
        words = set(re.split("[^a-z]+", name.lower()))
        return next((split for split, names in SPLIT_NAMES.items() if words.intersection(names)), "train")

    return [name for name in shards if split_in(name) == split]
