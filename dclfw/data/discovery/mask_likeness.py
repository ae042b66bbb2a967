"""Telling masks from photographs by their pixels, where their names are not enough."""

from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path

import numpy as np

from dclfw.base.errors import UserError
from dclfw.data.files import decode, formats

_MOST_ROWS = 128  # that are looked at in each file

# A file without loss is flat if most pixels equal their right neighbor, or if it has very few colors.
_LEAST_FLAT_SHARE = 0.75
_MOST_COLORS_IF_FLAT = 3
_MOST_COLORS_IF_FEW = 32

# A smooth photograph is flat too, so a JPEG must also be made of a few colors.
_JPEG_NOISE = 3  # by which neighbors in a flat area differ
_JPEG_LEAST_FLAT_SHARE = 0.6
_JPEG_COLORS = 12
_JPEG_COLOR_STEP = 32  # to which colors are rounded
_JPEG_LEAST_ROUNDED_SHARE = 0.85
_JPEG_LEAST_EXACT_SHARE = 0.5


class Likeness(IntEnum):
    """How much a file looks like a mask."""

    PHOTO = 0
    GRAY = 1
    """One channel of many values, without loss: a gray image, or a mask of many small regions."""
    FEW_VALUES = 2
    """A mask of small regions, or a dim image."""
    FLAT = 3
    """Large areas of one value, as no photograph has."""


def likeness_of(path: Path) -> Likeness | None:
    """Return how much a file looks like a mask, or None if it cannot be read."""
    try:
        numbers = decode.read_sample(path).numbers[:3]
    except UserError:
        return None
    row_step = 1 + numbers.shape[1] // _MOST_ROWS
    numbers = np.nan_to_num(numbers[:, ::row_step].astype(np.float32))
    if formats.is_lossy(path.name):
        return Likeness.FLAT if _is_compressed_mask(numbers) else Likeness.PHOTO
    colors = len(np.unique(_color_codes(numbers)))
    if _flat_share(numbers, noise=0) > _LEAST_FLAT_SHARE or colors <= _MOST_COLORS_IF_FLAT:
        return Likeness.FLAT
    if colors <= _MOST_COLORS_IF_FEW:
        return Likeness.FEW_VALUES
    is_in_color = np.ptp(numbers, axis=0).any()
    return Likeness.PHOTO if is_in_color else Likeness.GRAY


def usual_likeness(paths: Iterable[Path]) -> Likeness | None:
    """Return the likeness that two thirds of some files reach, so that a stray one changes nothing.

    It is None if no file can be read.
    """
    likenesses = sorted(likeness for likeness in map(likeness_of, paths) if likeness is not None)
    return likenesses[len(likenesses) // 3] if likenesses else None


def _is_compressed_mask(numbers: np.ndarray) -> bool:
    """Tell whether the numbers (C, H, W) of a JPEG are flat, and mostly of a few colors."""
    rounded = (numbers + _JPEG_COLOR_STEP // 2) // _JPEG_COLOR_STEP
    return (
        _flat_share(numbers, _JPEG_NOISE) > _JPEG_LEAST_FLAT_SHARE
        and _share_of_commonest(_color_codes(rounded)) > _JPEG_LEAST_ROUNDED_SHARE
        and _share_of_commonest(numbers.sum(axis=0)) > _JPEG_LEAST_EXACT_SHARE
    )


def _flat_share(numbers: np.ndarray, noise: int) -> float:
    """Return the share of the pixels (C, H, W) that differ from their right neighbor by no more than ``noise``."""
    steps = np.abs(np.diff(numbers, append=numbers[..., -1:]))
    return float((steps <= noise).all(axis=0).mean())


def _color_codes(numbers: np.ndarray) -> np.ndarray:
    """Return one number (H, W) for each color of up to three channels (C, H, W)."""
    return np.tensordot((1e-4, 1, 1e4)[: len(numbers)], numbers, 1)


def _share_of_commonest(codes: np.ndarray) -> float:
    """Return the share of the pixels that have one of the few commonest codes."""
    _, counts = np.unique(codes, return_counts=True)
    return float(np.sort(counts)[-_JPEG_COLORS:].sum() / counts.sum())
