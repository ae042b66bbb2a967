"""Per-pixel maps that go with the images, such as segments or depth."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.core import geometry
from dclfw.core.types import View
from dclfw.data.files import arrays, decode
from dclfw.data.files.source import Paths
from dclfw.data.source import ImageSource, check_same_shape

SideMap = Callable[[ImageSource, int], Tensor]
"""Gives the map of a whole image at any resolution: integers (H, W), or floats (C, H, W)."""

_LARGEST = 1e30  # beyond which a number marks a pixel without data


class MapFiles:
    """A side map that has a file for each image of one source."""

    def __init__(self, paths: Paths) -> None:
        self.paths = paths

    def __call__(self, source: ImageSource, index: int) -> Tensor:
        found, image = read_map(self.paths[index]), source.path(index)  # type: ignore[attr-defined]
        check_same_shape(found.shape[:-3:-1], self.paths[index], decode.upright_size(image), image)
        return found


def read_map(path: Path) -> Tensor:
    """Return a file's own numbers. Each color of a picture is one integer, and a JPEG's inexact ones are floats."""
    with decode.blaming(path):
        is_array = arrays.is_array(path)
    if is_array:
        raster = decode.read_raster(path)
        numbers, nodata = raster.numbers[: len(raster.numbers) - raster.extra], raster.nodata
    else:
        with decode.opened(path) as file:
            numbers, nodata = np.moveaxis(np.atleast_3d(np.array(decode.upright(file))), -1, 0), None
        numbers = numbers[:3] if len(numbers) > 2 else numbers[:1]  # without alpha
    if numbers.dtype == np.uint8 and len(numbers) == 3 and not np.ptp(numbers, axis=0).any():
        numbers = numbers[:1]
    if numbers.dtype.kind == "f" or path.suffix.lower() in decode.JPEG:
        is_known = (np.abs(numbers.astype(np.float64)) < _LARGEST) & (numbers != nodata)
        return torch.from_numpy(np.where(is_known, numbers, math.nan).astype(np.float32))
    if numbers.dtype == np.uint8 and len(numbers) == 3:
        # A gray has its level, as it does in a file that has no other colors.
        numbers = np.where(np.ptp(numbers, axis=0), 2**24 + np.tensordot([2**16, 2**8, 1], numbers, 1), numbers[:1])
    if len(numbers) > 1:
        raise UserError(f"{path} has {len(numbers)} channels of integers. Save one number for each pixel, or floats.")
    return torch.from_numpy(numbers[0].astype(np.int64))


def cut_map(whole: Tensor, view: View) -> Tensor:
    """Return the part of a map that one image's view shows, pixel for pixel."""
    (height, width), (x0, y0, x1, y1) = view.images.shape[-2:], view.boxes.tolist()
    if not whole.is_floating_point():
        rows, cols = _nearest(y0, y1, height, whole.shape[0]), _nearest(x0, x1, width, whole.shape[1])
        return whole[rows[:, None], cols]
    sides = torch.tensor(whole.shape[:0:-1]).repeat(2)
    around = geometry.ordered(view.boxes) * sides
    around = torch.cat([around[:2].floor(), around[2:].ceil()]).clamp(max=sides)
    left, top, right, bottom = around.int().tolist()
    part, box = whole[None, :, top:bottom, left:right], geometry.relative_to(view.boxes, around / sides)[None]
    sums, known = (geometry.resample(x, box, (height, width))[0] for x in (part.nan_to_num(), ~part.isnan()))
    return sums / known


def _nearest(start: float, end: float, count: int, length: int) -> Tensor:
    return ((start + (torch.arange(count) + 0.5) / count * (end - start)) * length).long().clamp(0, length - 1)
