"""Which images are held out of training, where a set has no validation split."""

from typing import Literal

import numpy as np

HOLD_OUT_SHARE = 0.1

_SMALL_SET = 25  # of which two images are held out, because the lots could take too many


def held_out_indices(length: int, most: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Split ``range(length)`` by ``seed`` into indices to train on, and a tenth but at most ``most`` to measure on."""
    count = min(most, max(2, round(HOLD_OUT_SHARE * length)), length - 1)
    order = np.random.default_rng(seed).permutation(length)
    return np.sort(order[count:]), np.sort(order[:count])


def held_out_by_name(
    names: np.ndarray, most: int, seed: int, share: float = HOLD_OUT_SHARE
) -> tuple[np.ndarray, np.ndarray]:
    """Split likewise by each name's own lot, so that adding an image moves no other into the held-out part."""
    lots = _lots(names, seed)
    drawn = int((lots < share).sum()) if len(names) > _SMALL_SET else round(share * len(names) - 0.01)
    count = min(most, max(2, drawn), len(names) - 1)
    is_held_out = np.zeros(len(names), bool)
    is_held_out[np.argpartition(lots, count)[:count]] = True
    return np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)


def _lots(names: np.ndarray, seed: int) -> np.ndarray:
    """Hash each name to a number from 0 to 1. It takes eight bytes of all names at a time, as there may be millions."""

    def mixed(words: np.ndarray) -> np.ndarray:  # SplitMix64's finalizer, which leaves 0 as it is
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            words = (words ^ (words >> np.uint64(shift))) * np.uint64(factor)
        return words

    table = names.astype(f"S{-(-names.itemsize // 8) * 8}")
    total = np.full(len(names), seed % 2**64, np.uint64)
    for column in table.view("<u8").reshape(len(names), -1).T:
        total = np.where(column == 0, total, mixed(mixed(total + np.uint64(1)) ^ column))  # zeros only pad a name
    return total / 2.0**64


HoldOut = Literal["name", "position"]
"""What decides whether an image is held out. Its position in the sorted list changes whenever an image is added."""
