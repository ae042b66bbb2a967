"""An image that is too large for the memory, which a model is applied to window by window."""

import math
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.data.files import decode
from dclfw.data.files.parts import Box, cells_of
from dclfw.data.files.reading import Reading
from dclfw.data.source import as_float

_BLOCK = 1024  # pixels along a side that are read at a time
_PATCH = 16  # pixels, which is as many as a model needs for each patch
_TYPICAL_SIDE = 512


class Window(NamedTuple):
    """A part of a grid, and the larger part that is its surroundings."""

    core: Box
    outer: Box

    @property
    def within(self) -> Box:
        """The core's place in the outer box."""
        return Box(*(slice(own.start - far.start, own.stop - far.start) for own, far in zip(*self, strict=True)))


def windows_over(shape: tuple[int, int], side: int, margin: int) -> Iterator[Window]:
    """Yield windows whose cores, of about this ``side``, hold each place of a grid of (rows, columns) once."""
    for cell in cells_of(shape[1], shape[0], side):
        core = cell.box(shape[1], shape[0])
        spans = zip(core, shape, strict=True)
        yield Window(core, Box(*(slice(max(0, own.start - margin), min(end, own.stop + margin)) for own, end in spans)))


class LargeImage(NamedTuple):
    """A large raster, and how it is read."""

    path: Path
    reading: Reading
    shrink: int = 1
    """The side of the squares of pixels that are averaged as it is read."""

    @property
    def shape(self) -> tuple[int, int]:
        """Its rows and columns, after the shrinking."""
        width, height = decode.upright_size(self.path)
        return math.ceil(height / self.shrink), math.ceil(width / self.shrink)

    def for_cells(self, cell: float) -> "LargeImage":
        """Return the image shrunk as far as patches of so many of its pixels allow."""
        return self._replace(shrink=max(1, int(cell / _PATCH)))

    def read(self, box: Box) -> Tensor:
        """Return a box (C, h, w) of the shrunk image: uint8, or from 0 to 1 with NaN where there is no data."""
        if self.shrink == 1:
            return self._read(box)
        step = max(1, _BLOCK // self.shrink)
        rows, cols = ([slice(at, min(own.stop, at + step)) for at in range(own.start, own.stop, step)] for own in box)
        return torch.cat([torch.cat([self._shrunk(Box(row, col)) for col in cols], dim=2) for row in rows], dim=1)

    def overview(self, side: int) -> Tensor:
        """Return all of the image (C, h, w), with no side longer than this."""
        small = self._replace(shrink=math.ceil(self.shrink * max(self.shape) / side))
        return small.read(Box(*(slice(0, length) for length in small.shape)))

    def typical_part(self) -> Tensor:
        """Return the most varied of nine windows, which stands for the image where its scale is judged."""
        spans = []
        for length in self.shape:
            side = min(length, _TYPICAL_SIDE)
            starts = {place * (length - side) // 4 for place in (1, 2, 3)}
            spans.append([slice(start, start + side) for start in sorted(starts)])
        windows = (self.read(Box(*box)) for box in product(*spans))
        return max(windows, key=lambda image: float(as_float(image).diff(dim=2).abs().nansum()))

    def _read(self, box: Box) -> Tensor:
        return self.reading.image(decode.read_raster(self.path, box), self.path)

    def _shrunk(self, box: Box) -> Tensor:
        ends = decode.upright_size(self.path)[::-1]
        spans = (
            slice(own.start * self.shrink, min(end, own.stop * self.shrink)) for own, end in zip(box, ends, strict=True)
        )
        return F.avg_pool2d(as_float(self._read(Box(*spans))), self.shrink, ceil_mode=True)
