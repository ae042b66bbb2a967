"""Which images are held out of training, where a set has no validation split."""

import math
from typing import Literal

import numpy as np

HoldOut = Literal["group", "name", "position"]
"""What decides whether an image is held out: its group of related images, or its own name, or its place in the list."""

HOLD_OUT_SHARE = 0.1
FEWEST_HELD_OUT = 2

_SMALL_SET = 25  # up to so many images, the count is fixed, because the lots could by chance take too many
_ROUND_HALVES_DOWN = 0.01
_SPLITMIX64_STEPS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))  # shifts and factors


def held_out_indices(length: int, most: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Split ``range(length)`` by ``seed`` into indices to train on, and a tenth but at most ``most`` to measure on."""
    count = _limited(round(HOLD_OUT_SHARE * length), most, length)
    order = np.random.default_rng(seed).permutation(length)
    return np.sort(order[count:]), np.sort(order[:count])


def held_out_by_name(names: np.ndarray, most: int, seed: int, share: float) -> np.ndarray:
    """Return the sorted indices of about a ``share`` of the names, and at most ``most``.

    Each name draws a lot of its own, so adding an image moves no other image into the held-out part.
    """
    lots = lots_of(names, seed)
    wanted = int((lots < share).sum())
    if len(names) <= _SMALL_SET:
        wanted = round(share * len(names) - _ROUND_HALVES_DOWN)
    count = _limited(wanted, most, len(names))
    return np.sort(np.argpartition(lots, count)[:count])


def _limited(wanted: int, most: int, length: int) -> int:
    """Return how many of ``length`` images are held out. One is always left to train on."""
    return min(most, max(FEWEST_HELD_OUT, wanted), length - 1)


def lots_of(names: np.ndarray, seed: int) -> np.ndarray:
    """Hash each name to a number from 0 to 1. There may be millions, so all are hashed at once, by eight bytes."""
    padded = names.astype(f"S{8 * math.ceil(names.itemsize / 8)}")
    hashes = np.full(len(names), seed % 2**64, np.uint64)
    for eight_bytes in padded.view("<u8").reshape(len(names), -1).T:
        is_padding = eight_bytes == 0
        hashes = np.where(is_padding, hashes, _mixed(_mixed(hashes + np.uint64(1)) ^ eight_bytes))
    return hashes / 2.0**64


def _mixed(numbers: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's finalizer, which leaves 0 as it is."""
    for shift, factor in _SPLITMIX64_STEPS:
        numbers = (numbers ^ (numbers >> np.uint64(shift))) * np.uint64(factor)
    return numbers
