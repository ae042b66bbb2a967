"""The copies that a set's training images and its own validation or test images have in common."""

from typing import NamedTuple

import numpy as np
import torch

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
    """Return the near-copies that two sources share. If either is too large to decode, only equal files are found."""
    decoded = [(source, np.arange(len(source))) for source in (train, scored)]
    if all(len(indices) <= most_decoded(source, indices) for source, indices in decoded):
        found = cached(decoded, [f"shared {len(train)}"], lambda: _by_pixels(train, scored))
        return Shared(found["pairs"], bool(found["is_one_view"].all()))
    train_files, scored_files = (files_of(*part) for part in decoded)
    files = train_files + scored_files if train_files and scored_files else []
    pairs = []
    for places in equal_files(files, sizes_and_times(files)[:, 0]):
        if places[-1] >= len(train):
            pairs += [(place, places[-1] - len(train)) for place in places if place < len(train)]
    return Shared(np.array(sorted(pairs), np.int64).reshape(-1, 2), is_one_view=False)


def _by_pixels(train: ImageSource, scored: ImageSource) -> Arrays:
    of_scored, of_train = (thumbnails_of(source, range(len(source))) for source in (scored, train))
    both = Thumbnails(*map(torch.cat, zip(of_scored, of_train, strict=True)))
    pairs = np.unique(near_copies(both, len(scored)) - [len(scored), 0], axis=0)
    copies = np.unique(pairs[:, 0])
    repeats = 0
    if len(copies) > 1:
        repeats = len(np.unique(near_copies(Thumbnails(*(part[copies] for part in of_train)))[:, 0]))
    return {"pairs": pairs, "is_one_view": np.array([2 * repeats > len(copies)])}
