"""Per-pixel maps that go with the images, such as segments or depth."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.core import geometry
from dclfw.core.pixel_values import LARGEST_NUMBER
from dclfw.core.types import View
from dclfw.data.files import decode, formats, parts
from dclfw.data.files.dividing import followed
from dclfw.data.files.source import Paths
from dclfw.data.source import ImageSource, check_same_shape

SideMap = Callable[[ImageSource, int], Tensor]
"""Gives the map of a whole image at any resolution: integers (H, W), or floats (C, H, W)."""

_FIRST_COLOR = 0x1000000  # a color's integer is this plus 0xRRGGBB, so that it is never a gray's level


class MapFiles:
    """A side map that has a file for each image of one source."""

    def __init__(self, paths: Paths) -> None:
        self.paths = paths

    def __call__(self, source: ImageSource, index: int) -> Tensor:
        image = source.file_of(index)
        assert image is not None, "map files are found by their images' files"
        pixels = read_map(followed(self.paths[index], image))
        height, width = pixels.shape[-2:]
        check_same_shape((width, height), self.paths[index], decode.upright_size(image), image)
        return pixels


def read_map(path: Path) -> Tensor:
    """Return a file's own numbers: integers (H, W), or floats (C, H, W) with NaN where there is no data.

    Each color of a picture is one integer. A JPEG's numbers are inexact, so they are floats.
    """
    raster = decode.read_own_numbers(path)
    numbers, nodata = raster.numbers[: len(raster.numbers) - raster.extra], raster.nodata
    is_in_color = numbers.dtype == np.uint8 and len(numbers) == 3
    if is_in_color and not np.ptp(numbers, axis=0).any():  # a gray picture that was saved as RGB
        numbers = numbers[:1]
        is_in_color = False
    if numbers.dtype.kind == "f" or formats.is_lossy(parts.file_of(path).name):
        is_known = (np.abs(numbers.astype(np.float64)) < LARGEST_NUMBER) & (numbers != nodata)
        return torch.from_numpy(np.where(is_known, numbers, math.nan).astype(np.float32))
    if is_in_color:
        numbers = _colors_as_integers(numbers)
    if len(numbers) > 1:
        raise UserError(f"{path} has {len(numbers)} channels of integers. Save one number for each pixel, or floats.")
    return torch.from_numpy(numbers[0].astype(np.int64))


def _colors_as_integers(colors: np.ndarray) -> np.ndarray:
    """Return RGB (3, H, W) as integers (1, H, W). A gray has its level, as in a file that has no other colors."""
    is_gray = np.ptp(colors, axis=0) == 0
    codes = _FIRST_COLOR + np.tensordot([0x10000, 0x100, 1], colors, 1)
    return np.where(is_gray, colors[:1], codes)


def cut_map(whole: Tensor, view: View) -> Tensor:
    """Return the part of a map that one image's view shows, pixel for pixel."""
    height, width = view.images.shape[-2:]
    if whole.is_floating_point():
        return _resampled(whole, view.boxes, (height, width))
    x0, y0, x1, y1 = view.boxes.tolist()
    rows = _nearest(y0, y1, height, whole.shape[0])
    cols = _nearest(x0, x1, width, whole.shape[1])
    return whole[rows[:, None], cols]


def _resampled(whole: Tensor, box: Tensor, size: tuple[int, int]) -> Tensor:
    """Return the floats (C, H, W) under ``box`` at a (height, width). NaN pixels are left out of each mean."""
    height, width = whole.shape[1:]
    sides = torch.tensor([width, height, width, height])
    # Only the whole pixels around the box are resampled.
    in_pixels = geometry.ordered(box) * sides
    around = torch.cat([in_pixels[:2].floor(), in_pixels[2:].ceil()]).clamp(max=sides)
    left, top, right, bottom = around.int().tolist()
    part = whole[None, :, top:bottom, left:right]
    box_in_part = geometry.relative_to(box, around / sides)[None]
    sums = geometry.resample(part.nan_to_num(), box_in_part, size)
    known_shares = geometry.resample(~part.isnan(), box_in_part, size)
    return (sums / known_shares)[0]


def _nearest(start: float, end: float, count: int, length: int) -> Tensor:
    """Return the pixels, of ``length``, at the centers of ``count`` equal steps between two shares."""
    shares = start + (torch.arange(count) + 0.5) / count * (end - start)
    return (shares * length).long().clamp(0, length - 1)
