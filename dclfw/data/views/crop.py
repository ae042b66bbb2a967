"""The geometric step of augmentation. It runs in the loader and records exactly where each view lies."""

import math
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base.errors import UserError, check_choice, check_range
from dclfw.core.component import Component
from dclfw.data.views.block_mask import BlockMask
from dclfw.data.views.color import Color

_SHAPE_ATTEMPTS = 10
_OVERLAP_ATTEMPTS = 50
_STRIP_RATIO = 2.5  # of the sides. Photographs and films stay below it.
_SECTION_RATIO = 4 / 3


class Window(NamedTuple):
    """A crop in whole pixels of the source image."""

    left: int
    top: int
    width: int
    height: int
    mirrored: bool = False

    def box(self, width: int, height: int) -> tuple[float, float, float, float]:
        """Return the crop in shares of an image of this size, with x0 > x1 if it is mirrored."""
        x0, x1 = self.left / width, (self.left + self.width) / width
        y0, y1 = self.top / height, (self.top + self.height) / height
        return (x1, y0, x0, y1) if self.mirrored else (x0, y0, x1, y1)

    def within(self, size: tuple[int, int], reduced: tuple[int, int]) -> "Window":
        """Return the nearest window in a copy of the image that has the ``reduced`` width and height."""
        left, width = _rescaled(self.left, self.width, size[0], reduced[0])
        top, height = _rescaled(self.top, self.height, size[1], reduced[1])
        return Window(left, top, width, height, self.mirrored)

    def overlap(self, other: "Window") -> float:
        """Return the common area as a share of the smaller window."""
        across = min(self.left + self.width, other.left + other.width) - max(self.left, other.left)
        down = min(self.top + self.height, other.top + other.height) - max(self.top, other.top)
        return max(across, 0) * max(down, 0) / min(self.width * self.height, other.width * other.height)


def is_strip(width: float, height: float) -> bool:
    """Tell whether an image is so long that it counts as a row of several."""
    return max(width, height) > _STRIP_RATIO * min(width, height)


def _section_of_strip(rng: np.random.Generator, width: int, height: int, first: Window | None) -> Window:
    """Return a part of a strip that has a photograph's shape: around the ``first`` window, or else anywhere."""
    across = min(width, round(_SECTION_RATIO * height))
    down = min(height, round(_SECTION_RATIO * width))
    if first is None:
        x, y = rng.uniform(0, width), rng.uniform(0, height)
    else:
        x, y = first.left + first.width / 2, first.top + first.height / 2
    left = min(max(round(x - across / 2), 0), width - across)
    top = min(max(round(y - down / 2), 0), height - down)
    return Window(left, top, across, down)


def _rescaled(start: int, extent: int, length: int, new_length: int) -> tuple[int, int]:
    """Return an interval's start and extent, of at least one pixel, after its axis has got another length."""
    factor = new_length / length
    new_start = min(round(start * factor), new_length - 1)
    new_end = round((start + extent) * factor)
    return new_start, max(1, new_end - new_start)


class Crop(Component):
    """How to make one view: a random resized crop, a flip, and color changes.

    Args:
        size: The view's side in pixels, or (height, width). None keeps the image's own size.
        scale: The range of the crop's share of the image's area. None takes the whole image.
        ratio: The range of the crop's width over its height.
        flip: The probability of a horizontal flip.
        min_overlap: The crop is redrawn until it and the first view have this share of the smaller one in common.
        interpolation: How the crop is resized.
        color: Color changes, which are applied later, on the training device.
        mask: Hides some of the view's patches from the student.
        count: How many such views to make.
    """

    def __init__(
        self,
        size: int | tuple[int, int] | None = 224,
        scale: tuple[float, float] | None = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        flip: float = 0.5,
        min_overlap: float = 0.0,
        interpolation: Literal["bilinear", "bicubic"] = "bilinear",
        color: Color | None = None,
        count: int = 1,
        mask: BlockMask | None = None,
    ) -> None:
        self.size = (size, size) if isinstance(size, int) else size
        if self.size is not None:
            check_range("A view's size", min(self.size), 1)
        if scale is not None:
            check_range("A crop's largest scale", scale[1], 0, 1, open_low=True)
            check_range("A crop's smallest scale", scale[0], 0, scale[1], open_low=True)
            if size is None:
                raise UserError("A random crop needs a size. Set the view's size, or its scale to null.")
        check_range("A crop's smallest ratio", ratio[0], 0, ratio[1], open_low=True)
        check_range("flip", flip, 0, 1)
        check_range("min_overlap", min_overlap, 0, 1)
        check_range("A view's count", count)
        check_choice("interpolation", interpolation, ("bilinear", "bicubic"))
        self.scale = scale
        self.ratio = ratio
        self.flip = flip
        self.min_overlap = min_overlap
        self.interpolation = interpolation
        self.color = color
        self.count = count
        self.mask = mask

    def draw(self, rng: np.random.Generator, width: int, height: int, first: Window | None = None) -> Window:
        """Return a random window in an image of this size. ``first`` is the first view's window."""
        area = Window(0, 0, width, height)
        if self.scale is not None and is_strip(width, height):  # on which hardly any window of that scale would fit
            area = _section_of_strip(rng, width, height, first)

        def place() -> Window:
            inner = self._place(rng, area.width, area.height)
            return inner._replace(left=area.left + inner.left, top=area.top + inner.top)

        window = place()
        if first is not None:
            for _ in range(_OVERLAP_ATTEMPTS):
                if window.overlap(first) >= self.min_overlap:
                    break
                window = max(window, place(), key=first.overlap)
        return window._replace(mirrored=bool(rng.random() < self.flip))

    def shrink(self, window: Window) -> float:
        """Return the factor by which the image could shrink while the window keeps as many pixels as the view."""
        if self.size is None:
            return 1
        return min(window.height / self.size[0], window.width / self.size[1])

    def cut(self, image: Tensor, window: Window) -> Tensor:
        """Return the view's pixels (C, H, W), in the image's dtype."""
        pixels = image[:, window.top : window.top + window.height, window.left : window.left + window.width]
        if self.size is not None and pixels.shape[1:] != self.size:
            batch = pixels[None]
            if pixels.stride(0) == 1:  # as decoded, with a pixel's channels side by side, it is resized fastest
                batch = batch.contiguous(memory_format=torch.channels_last)
            pixels = F.interpolate(batch, self.size, mode=self.interpolation, antialias=True)[0].contiguous()
        return pixels.flip(-1) if window.mirrored else pixels

    def _place(self, rng: np.random.Generator, width: int, height: int) -> Window:
        """Draw a window as torchvision's ``RandomResizedCrop`` does."""
        if self.scale is None:
            return Window(0, 0, width, height)
        for _ in range(_SHAPE_ATTEMPTS):
            area = width * height * rng.uniform(*self.scale)
            ratio = math.exp(rng.uniform(math.log(self.ratio[0]), math.log(self.ratio[1])))
            across = round(math.sqrt(area * ratio))
            down = round(math.sqrt(area / ratio))
            if 0 < across <= width and 0 < down <= height:
                left = int(rng.integers(width - across + 1))
                top = int(rng.integers(height - down + 1))
                return Window(left, top, across, down)
        # No shape fitted, so take the largest central window whose ratio is allowed.
        across = max(1, min(width, round(height * self.ratio[1])))
        down = max(1, min(height, round(width / self.ratio[0])))
        return Window((width - across) // 2, (height - down) // 2, across, down)


def byol_crops(size: int | tuple[int, int] = 224) -> list[Crop]:
    """Return the two views of BYOL (Grill et al., 2020)."""
    return [Crop(size, color=Color(blur=1.0)), Crop(size, color=Color(blur=0.1, solarize=0.2))]
