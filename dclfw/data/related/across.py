"""The copies that a set's training images and its own validation or test images have in common."""

from typing import NamedTuple

import numpy as np
import torch

from dclfw.data.files.source import FileSource
from dclfw.data.related.budget import cached, most_decoded
from dclfw.data.related.copies import near_copies
from dclfw.data.related.equal_files import equal_files, files_of, sizes_and_times
from dclfw.data.related.thumbnails import Thumbnails, thumbnails_of
from dclfw.data.source import ImageSource
from dclfw.storage.cache import Arrays


class Shared(NamedTuple):
    """What two sources have in common."""

    pairs: np.ndarray
    """(P, 2), in order: the index of a training image, and that of a scored image which it is a copy of."""
    is_one_view: bool
    """Whether those training images are mostly copies of each other too, as a still camera's frames are."""


def shared_by(train: ImageSource, scored: ImageSource) -> Shared:
    """Return the near-copies that two sources share.

    Of a source that is too large to decode, the images with masks are compared. Otherwise only equal files are found.
    """
    decoded = [(source, _decodable(source)) for source in (train, scored)]
    (_, of_train), (_, of_scored) = decoded
    pairs = np.zeros((0, 2), np.int64)
    is_one_view = False
    if len(of_train) and len(of_scored):
        found = cached(
            decoded, [f"shared {len(of_train)}"], lambda: _by_pixels(*(thumbnails_of(*part) for part in decoded))
        )
        pairs = np.stack([of_train[found["pairs"][:, 0]], of_scored[found["pairs"][:, 1]]], axis=1)
        is_one_view = bool(found["is_one_view"].all())
    if len(of_train) + len(of_scored) < len(train) + len(scored):
        pairs = np.unique(np.concatenate([pairs, _by_bytes(train, scored)]), axis=0)
    return Shared(pairs, is_one_view)


def _decodable(source: ImageSource) -> np.ndarray:
    """Return the indices of all images, or of those with masks if only they are few enough, or else none."""
    everything = np.arange(len(source))
    most = most_decoded(source, everything)
    if len(source) <= most:
        return everything
    masked = source.with_masks() if isinstance(source, FileSource) else everything
    return masked if len(masked) <= most else everything[:0]


def _by_bytes(train: ImageSource, scored: ImageSource) -> np.ndarray:
    train_files, scored_files = (files_of(source, np.arange(len(source))) for source in (train, scored))
    files = train_files + scored_files if train_files and scored_files else []
    pairs = []
    for places in equal_files(files, sizes_and_times(files)[:, 0]):
        if places[-1] >= len(train):
            pairs += [(place, places[-1] - len(train)) for place in places if place < len(train)]
    return np.array(pairs, np.int64).reshape(-1, 2)


def _by_pixels(train: Thumbnails, scored: Thumbnails) -> Arrays:
    both = Thumbnails(*map(torch.cat, zip(scored, train, strict=True)))
    pairs = np.unique(near_copies(both, len(scored.gray)) - [len(scored.gray), 0], axis=0)
    copies = np.unique(pairs[:, 0])
    repeats = 0
    if len(copies) > 1:
        repeats = len(np.unique(near_copies(Thumbnails(*(part[copies] for part in train)))[:, 0]))
    return {"pairs": pairs, "is_one_view": np.array([2 * repeats > len(copies) or 0 < repeats == len(copies) - 1])}
