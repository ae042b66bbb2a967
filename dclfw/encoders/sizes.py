"""Which sizes of images a network takes, found by trying them, and bringing images to one."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base.errors import UserError

_HIDDEN_STRIDES = (8, 16, 32, 64, 128)  # those of branches whose maps a network does not give


class Sizes(NamedTuple):
    """The sizes that a network is known to take."""

    own: tuple[int, int]
    """The (height, width) that it was built for."""
    multiple: int = 1
    """What the sides of other images must be multiples of, or 0 if it takes no others."""

    @classmethod
    def by_trial(
        cls, takes: Callable[[int, int], bool], own: tuple[int, int], strides: Sequence[int], least_side: int
    ) -> "Sizes":
        """Find the least multiple that ``takes`` a height and a width of, both ``least_side`` or a little more."""
        for multiple in sorted({1, *strides, *_HIDDEN_STRIDES, own[0]}):
            odd = 2 * math.ceil((least_side / multiple - 1) / 2) + 1  # so that the height fits no larger stride
            more_cells = max(1, max(strides) // multiple)
            if takes(odd * multiple, (odd + more_cells) * multiple):
                return cls(own, multiple)
        return cls(own, 0)

    def nearest(self, size: Sequence[int]) -> tuple[int, int]:
        """Return the (height, width) that the network takes and that is nearest to ``size``."""
        if not self.multiple or tuple(size) == self.own:
            return self.own
        height, width = (self.multiple * max(1, round(side / self.multiple)) for side in size)
        return height, width

    def blame(self, name: str, images: Tensor, error: Exception) -> None:
        """Raise a ``UserError`` if the network ``name`` has failed because of the images' size."""
        height, width = images.shape[2:]
        nearest = self.nearest((height, width))
        refusal = f"{name} cannot take images of {height} x {width}"
        if nearest != (height, width) and not isinstance(error, torch.OutOfMemoryError):
            raise UserError(
                f"{refusal}. It takes {self}. Change their size to {nearest[0]} x {nearest[1]}, in a recipe with "
                f"--vars.view {nearest[0]} and in `dclfw score` with --size {nearest[0]}."
            ) from error
        if isinstance(error, AssertionError):  # how timm refuses a size
            raise UserError(f"{refusal}: {error} Change their size.") from error

    def __str__(self) -> str:
        if not self.multiple:
            return f"only {self.own[0]} x {self.own[1]}"
        return "any size" if self.multiple == 1 else f"multiples of {self.multiple}"


def resized(images: Tensor, size: Sequence[int]) -> Tensor:
    """Return images (N, C, H, W) at this (height, width)."""
    if tuple(images.shape[2:]) == tuple(size):
        return images
    return F.interpolate(images, tuple(size), mode="bicubic", antialias=True)


def stride_of(pixels: int, cells: int) -> int:
    """Return the stride of a map with so many cells. A CNN rounds sizes, so 176 pixels give 6 cells at stride 32."""
    power = 2 ** round(math.log2(pixels / cells))
    if pixels % cells and abs(pixels / power - cells) < 1:
        return power
    return round(pixels / cells)
